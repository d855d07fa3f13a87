/* Opens a library by name, as NCCL does. With a second argument, lists the devices through its handle. */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    void *library = argc > 1 ? dlopen(argv[1], RTLD_NOW) : NULL;

    if (!library)
        return 1;
    if (argc == 2)
        return 0;
    struct ibv_device **(*get_list)(int *) = dlvsym(library, "ibv_get_device_list", "IBVERBS_1.1");
    const char *(*status_text)(enum ibv_wc_status) = dlvsym(library, "ibv_wc_status_str", "IBVERBS_1.1");
    struct ibv_device **devices = get_list && status_text ? get_list(NULL) : NULL;

    if (!devices || !devices[0])
        return 2;
    printf("%s %s\n", devices[0]->name, status_text(IBV_WC_SUCCESS));
    return 0;
}
