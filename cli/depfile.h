// The rule that tells Make or Ninja which files an output was made from.
#ifndef KILN_CLI_DEPFILE_H
#define KILN_CLI_DEPFILE_H

#include "ir/context.h"

// Makes the file's folder. Fails on a name that the format cannot hold.
void depfile_write(Context *context, const char *path, const char *target, StringList dependencies);

#endif
