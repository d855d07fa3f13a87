#include <criterion/criterion.h>

#include "verbs/qp.h"

static struct qp_index qps;

static void add(struct qp *qp, uint32_t number)
{
    qp->public.qp_num = number;
    qp->tag = qp_index_add(&qps, qp);
    cr_assert_neq(qp->tag, 0);
    qp_index_add_number(&qps, qp->tag);
}

static void drop(struct qp *qp)
{
    qp_index_retire_tag(&qps, qp->tag);
    qp_index_remove(&qps, qp->tag);
}

Test(qp_index, a_stale_tag_never_finds_a_later_queue_pair)
{
    static struct qp first, later;

    add(&first, 1);
    drop(&first);
    for (int i = 0; i < 100000; i++) {
        add(&later, 1);
        cr_assert(qp_index_find_tag(&qps, later.tag) == &later && !qp_index_find_tag(&qps, first.tag));
        drop(&later);
    }
}

Test(qp_index, a_reset_changes_the_tag_and_keeps_the_number)
{
    static struct qp qp;

    add(&qp, 9);
    qp_index_retire_tag(&qps, qp.tag);
    cr_assert_null(qp_index_find_tag(&qps, qp.tag));
    cr_assert_eq(qp_index_find_tag(&qps, qp_index_next_tag(qp.tag)), &qp);
    cr_assert_eq(qp_index_find_number(&qps, 9), &qp);
}

Test(qp_index, numbers_that_share_a_bucket_stay_apart)
{
    static struct qp three[3];

    for (uint32_t i = 0; i < 3; i++)
        add(&three[i], 5 + i * QP_INDEX_BUCKETS);
    drop(&three[1]);
    cr_assert_eq(qp_index_find_number(&qps, 5), &three[0]);
    cr_assert_null(qp_index_find_number(&qps, 5 + QP_INDEX_BUCKETS));
    cr_assert_eq(qp_index_find_number(&qps, 5 + 2 * QP_INDEX_BUCKETS), &three[2]);
}

Test(qp_index, when_full_it_refuses_until_a_slot_is_freed)
{
    static struct qp qp;
    uint32_t count = 0;

    for (uint32_t tag; (tag = qp_index_add(&qps, &qp)) != 0; count++)
        qp.tag = tag;
    cr_assert_eq(count, ABI_QP_HANDLES - 1);
    drop(&qp);
    cr_assert_eq(qp_index_add(&qps, &qp), qp_index_next_tag(qp.tag));
}
