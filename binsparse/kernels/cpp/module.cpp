// The extension module. Each job has a file of its own, and a Python twin one folder up.
#include "kernels.h"

NB_MODULE(_native, module) { module.doc() = "The compiled kernels."; }
