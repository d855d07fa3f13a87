#include "installation.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <base/log.h>

#include "command.h"

static const struct {
    const char *installed, *built;
} parts[] = {
    [PART_DAEMON] = {"weftd", "../weftd/weftd"},
    [PART_LIBRARY] = {INSTALLED_LIBRARY, "../../lib/client/libweft.so"},
    [PART_COPY] = {INSTALLED_COPY, "copy/weft-copy"},
};

char *installation_find(enum part part)
{
    char program[PATH_MAX];

    if (!realpath("/proc/self/exe", program)) {
        log_error("cannot find where weft is installed: /proc/self/exe: %s", strerror(errno));
        return NULL;
    }
    const char *directory = dirname(program);
    char *sibling = format_text("%s/%s", directory, parts[PART_DAEMON].installed);
    const char *relative = access(sibling, F_OK) == 0 ? parts[part].installed : parts[part].built;
    char *path = format_text("%s/%s", relative[0] == '/' ? "" : directory, relative);
    char *found = realpath(path, NULL);

    if (!found)
        log_error("Weft is not wholly installed: %s: %s", path, strerror(errno));
    free(sibling);
    free(path);
    return found;
}

char *installation_links(const char *library)
{
    return format_text("%s/weft", dirname(strdupa(library)));
}
