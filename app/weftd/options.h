/* weftd's command line. */
#pragma once

#include <config/config.h>

/* Returns only if a daemon is to start: --help, --version, --check and a mistake all exit here. */
void options_parse(int argc, char **argv, struct config *config);
