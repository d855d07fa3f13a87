/*
 * Calls for what the device lacks: datagrams, multicast, dma-buf, sharing between processes
 * and vendors' connection options. Left out, each would run the stock code on Weft's objects.
 */
#include "api.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters, readability-non-const-parameter) */

#define FAILS(type, name, parameters, how)                                                                   \
    type name parameters                                                                                     \
    {                                                                                                        \
        return how(EOPNOTSUPP);                                                                              \
    }

/* No call above can have made the object. */
#define HAS_NOTHING_TO_FREE(name, parameter)                                                                 \
    void name(parameter)                                                                                     \
    {                                                                                                        \
        errno = EOPNOTSUPP;                                                                                  \
    }

/* clang-format off */
FAILS(struct ibv_ah *, ibv_create_ah, (struct ibv_pd *pd, struct ibv_ah_attr *attr), result_null)
FAILS(struct ibv_ah *, ibv_create_ah_from_wc,
      (struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh, uint8_t port_num), result_null)
FAILS(int, ibv_init_ah_from_wc, (struct ibv_context *context, uint8_t port_num, struct ibv_wc *wc,
                                 struct ibv_grh *grh, struct ibv_ah_attr *ah_attr), result_minus_one)
FAILS(int, ibv_destroy_ah, (struct ibv_ah *ah), result_code)
FAILS(int, ibv_resolve_eth_l2_from_gid, (struct ibv_context *context, struct ibv_ah_attr *attr,
                                         uint8_t eth_mac[ETHERNET_LL_SIZE], uint16_t *vid), result_code)
FAILS(int, ibv_attach_mcast, (struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid), result_code)
FAILS(int, ibv_detach_mcast, (struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid), result_code)
FAILS(struct ibv_mr *, ibv_reg_dmabuf_mr,
      (struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access), result_null)
FAILS(struct ibv_context *, ibv_import_device, (int cmd_fd), result_null)
FAILS(struct ibv_pd *, ibv_import_pd, (struct ibv_context *context, uint32_t pd_handle), result_null)
FAILS(struct ibv_mr *, ibv_import_mr, (struct ibv_pd *pd, uint32_t mr_handle), result_null)
FAILS(struct ibv_dm *, ibv_import_dm, (struct ibv_context *context, uint32_t dm_handle), result_null)
HAS_NOTHING_TO_FREE(ibv_unimport_pd, struct ibv_pd *pd)
HAS_NOTHING_TO_FREE(ibv_unimport_mr, struct ibv_mr *mr)
HAS_NOTHING_TO_FREE(ibv_unimport_dm, struct ibv_dm *dm)
FAILS(int, ibv_query_ece, (struct ibv_qp *qp, struct ibv_ece *ece), result_code)
FAILS(int, ibv_set_ece, (struct ibv_qp *qp, struct ibv_ece *ece), result_code)

FAILS(int, rdma_join_multicast, (struct rdma_cm_id *id, struct sockaddr *addr, void *context), result_minus_one)
FAILS(int, rdma_join_multicast_ex,
      (struct rdma_cm_id *id, struct rdma_cm_join_mc_attr_ex *mc_join_attr, void *context), result_minus_one)
FAILS(int, rdma_leave_multicast, (struct rdma_cm_id *id, struct sockaddr *addr), result_minus_one)
FAILS(int, rdma_set_local_ece, (struct rdma_cm_id *id, struct ibv_ece *ece), result_minus_one)
FAILS(int, rdma_get_remote_ece, (struct rdma_cm_id *id, struct ibv_ece *ece), result_minus_one)
FAILS(int, rdma_reject_ece,
      (struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len), result_minus_one)
/* clang-format on */

/* NOLINTEND(misc-unused-parameters, readability-non-const-parameter) */
