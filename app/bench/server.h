/* The passive end. It does what each client's connect request asks, and outlives the clients' faults. */
#pragma once

#include "node.h"

/* Listens on node->servers, and fills in any port that was 0. */
void server_listen(struct node *node);
void server_on_request(struct node *node, const struct rdma_cm_event *event);
void server_on_event(struct node *node, struct connection *connection, const struct rdma_cm_event *event);
void server_drop(struct connection *connection);
