// The extension module. Each job has a file of its own, and a Python twin one folder up.
#include "kernels.h"

void bind_parsing(nb::module_& module);
void bind_printing(nb::module_& module);

NB_MODULE(_native, module) {
  bind_parsing(module);
  bind_printing(module);
}
