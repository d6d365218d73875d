// The extension module. Each job has a file of its own, and a Python twin one folder up.
#include "kernels.h"

void bind_checks(nb::module_& module);
void bind_counting_sort(nb::module_& module);
void bind_moving(nb::module_& module);
void bind_packing(nb::module_& module);
void bind_picking(nb::module_& module);
void bind_shuffle(nb::module_& module);
void bind_parsing(nb::module_& module);
void bind_pairs(nb::module_& module);
void bind_printing(nb::module_& module);

NB_MODULE(_native, module) {
  bind_checks(module);
  bind_counting_sort(module);
  bind_moving(module);
  bind_packing(module);
  bind_picking(module);
  bind_shuffle(module);
  bind_parsing(module);
  bind_pairs(module);
  bind_printing(module);
}
