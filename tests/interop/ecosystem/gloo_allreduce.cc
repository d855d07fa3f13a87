// One rank of an allreduce on Gloo's ibverbs transport: gloo_allreduce RANK SIZE RENDEZVOUS_DIRECTORY
#include <gloo/allreduce_ring_chunked.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

#include <iostream>

// Gloo's algorithms, its barriers too, return with a send unfinished, and abort if destroyed before it is.
static void finish(gloo::Context &context)
{
    const int slot = context.nextSlot();
    int out = 0, in = 0;

    for (int peer = 0; peer < context.size; peer++) {
        if (peer == context.rank)
            continue;
        auto receive = context.getPair(peer)->createRecvBuffer(slot, &in, sizeof(in));
        auto send = context.getPair(peer)->createSendBuffer(slot, &out, sizeof(out));

        send->send();
        send->waitSend();
        receive->waitRecv();
    }
}

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    const int rank = std::stoi(argv[1]);
    const int size = std::stoi(argv[2]);
    const int count = 1 << 20;
    auto device = gloo::transport::ibverbs::CreateDevice({"weft0", 1, 0});
    auto context = std::make_shared<gloo::rendezvous::Context>(rank, size);
    gloo::rendezvous::FileStore store(argv[3]);
    std::vector<int> values(count);

    context->connectFullMesh(store, device);
    gloo::AllreduceRingChunked<int> allreduce(context, {values.data()}, count);
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < count; i++)
            values[i] = i + round + rank;
        allreduce.run();
        for (int i = 0; i < count; i++) {
            if (values[i] != size * (i + round) + size * (size - 1) / 2) {
                std::cerr << "wrong sum at " << i << "\n";
                return 1;
            }
        }
    }
    finish(*context);
    return 0;
}
