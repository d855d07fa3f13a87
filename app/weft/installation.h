/* Weft's other files, found from where this program is: in any prefix, or in the build tree. */
#pragma once

enum part {
    PART_DAEMON,
    PART_LIBRARY,
    PART_COPY, /* the demonstration's verbs program */
};

/* An absolute path to free, or NULL after logging where it looked. */
char *installation_find(enum part part);

/* The directory whose links give the library its stock names, to free. */
char *installation_links(const char *library);
