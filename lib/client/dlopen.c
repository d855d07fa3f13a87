/*
 * A program that opens a stock library by its soname, and looks calls up on the handle, would pass the
 * preload by. A link on the search path cannot help, since Weft itself needs the real library under that
 * name.
 */
#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

typedef void *dlopen_function(const char *file, int mode);

static const char *redirected(const char *file)
{
    const char *name = file ? basename(file) : "";

    return strcmp(name, "libibverbs.so.1") == 0 || strcmp(name, "librdmacm.so.1") == 0 ? "libweft.so" : file;
}

/* This must end in a jump: the C library takes the return address to learn whose run path to search. */
__attribute__((visibility("default"))) void *dlopen(const char *file, int mode)
{
    static dlopen_function *_Atomic next;

    if (!next)
        next = (dlopen_function *)dlsym(RTLD_NEXT, "dlopen");
    return next(redirected(file), mode);
}
