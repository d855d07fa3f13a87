/* The active end's connections. Any failure ends the program. */
#pragma once

#include "node.h"

/* Both return when every connection of the group is done. The caller sets plan and on_completion. */
void client_connect(struct node *node, struct group *group);
void client_disconnect(struct node *node, struct group *group);
void client_on_event(struct node *node, struct connection *connection, const struct rdma_cm_event *event);
