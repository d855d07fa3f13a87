/* Bytes that somebody else owns. */
#pragma once

#include <stdint.h>
#include <string.h>

struct span {
    const uint8_t *data;
    uint32_t length;
};

/* Reads along an array of spans, none of them empty. Copy it to look ahead. */
struct span_cursor {
    struct span rest; /* of the current span */
    const struct span *next;
    uint32_t left; /* in all */
};

static inline struct span_cursor span_cursor(const struct span *spans, uint32_t count)
{
    struct span_cursor cursor = {.next = spans};

    for (uint32_t i = 0; i < count; i++)
        cursor.left += spans[i].length;
    return cursor;
}

/* The bytes that lie together at the cursor, which must have some left. */
static inline struct span span_peek(struct span_cursor *cursor)
{
    if (cursor->rest.length == 0)
        cursor->rest = *cursor->next++;
    return cursor->rest;
}

/* Steps over those bytes, or the first most of them. */
static inline struct span span_take(struct span_cursor *cursor, uint32_t most)
{
    struct span piece = span_peek(cursor);

    if (piece.length > most)
        piece.length = most;
    cursor->rest.data += piece.length;
    cursor->rest.length -= piece.length;
    cursor->left -= piece.length;
    return piece;
}

static inline void span_skip(struct span_cursor *cursor, uint32_t length)
{
    while (length > 0)
        length -= span_take(cursor, length).length;
}

static inline void span_read(struct span_cursor *cursor, void *to, uint32_t length)
{
    for (uint32_t done = 0; done < length;) {
        struct span piece = span_take(cursor, length - done);

        memcpy((uint8_t *)to + done, piece.data, piece.length);
        done += piece.length;
    }
}
