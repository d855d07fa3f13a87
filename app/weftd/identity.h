/* Who is at the other end of a control connection. */
#pragma once

#include <sys/socket.h>

#include <rnic/rnic.h>

struct rnic_identity identity_of(const struct ucred *peer);
