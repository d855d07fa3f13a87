/* An MPI program that checks every byte: a ring of messages, allreduce, all-to-all, and one-sided access. */
#include <openmpi/mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define MESSAGE_WORDS (16 << 20)
#define WINDOW_WORDS  (8 << 20)
#define SHARE_WORDS   (64 << 10)

static int rank, size, left, right;
static unsigned *out, *in;

static unsigned word(int owner, int index)
{
    return (unsigned)index * 2654435761U + (unsigned)owner;
}

static void require(int condition, const char *what)
{
    if (condition)
        return;
    fprintf(stderr, "rank %d: %s gave wrong data\n", rank, what);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

/* Clears what it has checked, so that the next step cannot pass on old data. */
static void take_words(unsigned *words, int count, int owner, int first, const char *what)
{
    for (int i = 0; i < count; i++) {
        require(words[i] == word(owner, first + i), what);
        words[i] = 0;
    }
}

static void point_to_point(void)
{
    for (int count = 1; count <= MESSAGE_WORDS; count *= 4) {
        MPI_Sendrecv(out, count, MPI_UNSIGNED, right, 0, in, count, MPI_UNSIGNED, left, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        take_words(in, count, left, 0, "sendrecv");
    }
}

static void collectives(void)
{
    MPI_Allreduce(out, in, SHARE_WORDS, MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < SHARE_WORDS; i++)
        require(in[i] == size * word(0, i) + size * (size - 1) / 2, "allreduce");
    MPI_Alltoall(out, SHARE_WORDS, MPI_UNSIGNED, in, SHARE_WORDS, MPI_UNSIGNED, MPI_COMM_WORLD);
    for (int peer = 0; peer < size; peer++)
        take_words(in + peer * SHARE_WORDS, SHARE_WORDS, peer, rank * SHARE_WORDS, "alltoall");
}

static void one_sided(void)
{
    unsigned *exposed = calloc(WINDOW_WORDS + 1, sizeof(*exposed));
    const unsigned one = 1;
    MPI_Win window;

    MPI_Win_create(exposed, (WINDOW_WORDS + 1) * sizeof(*exposed), sizeof(*exposed), MPI_INFO_NULL,
                   MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(out, WINDOW_WORDS, MPI_UNSIGNED, right, 0, WINDOW_WORDS, MPI_UNSIGNED, window);
    MPI_Accumulate(&one, 1, MPI_UNSIGNED, 0, WINDOW_WORDS, 1, MPI_UNSIGNED, MPI_SUM, window);
    MPI_Win_fence(0, window);
    MPI_Get(in, WINDOW_WORDS, MPI_UNSIGNED, right, 0, WINDOW_WORDS, MPI_UNSIGNED, window);
    MPI_Win_fence(0, window);
    take_words(in, WINDOW_WORDS, rank, 0, "get");
    take_words(exposed, WINDOW_WORDS, left, 0, "put");
    require(exposed[WINDOW_WORDS] == (rank == 0 ? (unsigned)size : 0), "accumulate");
    MPI_Win_free(&window);
    free(exposed);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    left = (rank + size - 1) % size;
    right = (rank + 1) % size;
    out = calloc(MESSAGE_WORDS, sizeof(*out));
    in = calloc(MESSAGE_WORDS, sizeof(*in));
    for (int i = 0; i < MESSAGE_WORDS; i++)
        out[i] = word(rank, i);

    point_to_point();
    collectives();
    one_sided();
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        printf("%d ranks agree\n", size);
    return MPI_Finalize();
}
