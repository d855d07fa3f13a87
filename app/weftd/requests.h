/* One request from a peer, and its reply. */
#pragma once

#include "peers.h"

/* Call it when the peer is readable. False if it has gone or broken the protocol, and must be dropped. */
bool request_serve(struct peers *peers, struct peer *peer);
