site_name: binsparse
theme: readthedocs
nav:
  - Start: index.md
  - Saving and loading: matrices.md
  - Names and annotations: labels.md
  - Converting: converting.md
  - Tables of entries: tables.md
  - Many tensors in a file: nested.md
  - Larger than memory: large.md
  - From samples to a training loop: atlas.md
  - GPUs, torch and pydata/sparse: libraries.md
  - Julia, C, C++ and PyPI: exchange.md
  - Errors and safety: safety.md
  - Performance: performance.md
  - Reference: reference.md
  - Contributing: contributing.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            inherited_members: true
            filters: ["!^_"]
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
