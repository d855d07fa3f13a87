#include "park.h"

#include <errno.h>
#include <semaphore.h>

#include <rte_alarm.h>
#include <rte_common.h>

static sem_t parked, released;

RTE_INIT(create_semaphores)
{
    sem_init(&parked, 0, 0);
    sem_init(&released, 0, 0);
}

static void wait_for(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0 && errno == EINTR)
        continue;
}

static void stay_parked(void *unused)
{
    (void)unused;
    sem_post(&parked);
    wait_for(&released);
}

bool park_interrupt_thread(void)
{
    if (rte_eal_alarm_set(1, stay_parked, NULL) != 0)
        return false;
    wait_for(&parked);
    return true;
}

void unpark_interrupt_thread(void)
{
    sem_post(&released);
}
