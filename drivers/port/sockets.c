#include "driver.h"

#include <dirent.h>
#include <sys/socket.h>

uint32_t sockets_find(bool (*matches)(int fd, const struct port *port), const struct port *port, int *fds,
                      uint32_t room)
{
    DIR *directory = opendir("/proc/self/fd");
    uint32_t count = 0;

    if (!directory)
        return 0;
    for (const struct dirent *entry; count < room && (entry = readdir(directory));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);

        if (entry->d_name[0] != '.' && matches(fd, port))
            fds[count++] = fd;
    }
    closedir(directory);
    return count;
}

int socket_option(int fd, int name)
{
    int value;
    socklen_t length = sizeof(value);

    return getsockopt(fd, SOL_SOCKET, name, &value, &length) == 0 ? value : -1;
}
