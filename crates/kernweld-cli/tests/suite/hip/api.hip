// The HIP API, as a program sees it. It is one program so that it compiles quickly.
#include "case.h"

#include "capture.h"
#include "copies.h"
#include "editing.h"
#include "executables.h"
#include "groups.h"
#include "nodes.h"
#include "results.h"
#include "runtime.h"
#include "values.h"
