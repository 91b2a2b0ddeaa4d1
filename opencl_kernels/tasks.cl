/* The frame of a whole program: a loop over its instructions, which `opencl/instructions.py` lists.
 *
 * The source defines WORKERS and the operations' codes, and follows this file with a function for
 * each form of task, and with `call`, which chooses among those. A function does the share `part`
 * of `parts`. On a CPU that is a stretch of its outermost loop, and on a GPU every so many elements.
 */
typedef __global char *const *Bases;
typedef __global const long *Instruction;

#define TASK APART void
#define PARAMETERS Bases bases, Instruction p, const long part, const long parts
#define SLOT(address) (*(__global long *)(bases[0] + (address)))
#if IS_DOUBLE
#define NUMBER(pattern) as_double((long)(pattern))
#else
#define NUMBER(pattern) as_float((int)(pattern))
#endif

/* A stretch begins at a multiple of `grain`, and the last one also takes what is left over. */
#define FROM(extent, grain) ((extent) / (grain) * part / parts * (grain))
#define TO(extent, grain) \
    (part + 1 == parts ? (extent) : (extent) / (grain) * (part + 1) / parts * (grain))

INLINE void call(PARAMETERS);

#if WORKERS > 1
/* The first work-item to arrive leads, and the others help it with the tasks that are shared.
 *
 * OpenCL does not promise that they run at the same time, so nobody waits for a work-item as such.
 * A part is done by whoever claims it, and the leader waits only for parts that have been claimed.
 * Each worker tries its own parts first, so that it finds their data in its cache.
 */
#define EACH 4
#define PARTS (EACH * WORKERS)
/* The counters lie in cache lines of their own. */
#define COUNTER(k) (team + 32 * (k))
#define ARRIVED COUNTER(0)
#define TICKET COUNTER(1)
#define POSITION (TICKET + 1)
#define DONE COUNTER(2)
#define LEFT COUNTER(3)
#define IDLING(worker) COUNTER(4 + (worker))
#define CLAIM(part) (COUNTER(4 + WORKERS + (part) / EACH) + (part) % EACH)
#define FENCE __atomic_thread_fence(__ATOMIC_SEQ_CST)
typedef volatile __global int *Team;

/* A locked operation stalls this thread, and so leaves the core to another one that shares it. */
#define IDLE(worker) atomic_inc(IDLING(worker))

APART void help(Bases bases, Instruction table, Team team, const int ticket, const int worker)
{
    int count = 0;
    for (int k = 0; k < WORKERS; k++) {
        const int owner = (worker + k) % WORKERS;
        for (int i = 0; i < EACH; i++, count++) {
            const int part = EACH * owner + (k ? EACH - 1 - i : i);
            if (*CLAIM(part) >= ticket || atomic_max(CLAIM(part), ticket) >= ticket) break;
            FENCE; /* The task of this ticket has not ended, so POSITION is still its own. */
            call(bases, table + *POSITION, part, PARTS);
        }
    }
    FENCE;
    if (count) atomic_add(DONE, count);
}

INLINE void share(Bases bases, Instruction table, Team team, const int position, const int worker)
{
    const int ticket = *TICKET + 1;
    *DONE = 0;
    *POSITION = position;
    FENCE;
    *TICKET = ticket;
    help(bases, table, team, ticket, worker);
    while (*DONE < PARTS) IDLE(worker);
    FENCE;
}

/* Whether this work-item is the leader. If not, it has helped until the leader was done. */
INLINE bool join(Bases bases, Instruction table, Team team, const int worker)
{
    if (!atomic_inc(ARRIVED)) return true;
    for (int seen = 0, ticket; (ticket = *TICKET) >= 0; seen = ticket) {
        if (ticket == seen) IDLE(worker);
        else help(bases, table, team, ticket, worker);
    }
    return false;
}

/* The last to leave clears the counters for the next launch. */
INLINE void leave(Team team, const bool is_leader)
{
    if (is_leader) *TICKET = -1;
    FENCE;
    if (atomic_inc(LEFT) < WORKERS - 1) return;
    for (int part = 0; part < PARTS; part++) *CLAIM(part) = 0;
    *ARRIVED = *TICKET = *LEFT = 0;
}
#endif

/* It runs up to an instruction that is the host's, or until it has done enough work for a launch,
 * and leaves the position at which to go on in the first word of the arena. */
INLINE void interpret(Bases bases, Instruction table, volatile __global int *team, long position)
{
    for (long work = 0; work < WORK_OF_A_LAUNCH;) {
        const Instruction p = table + position;
        if (p[2] == BY_THE_HOST) break;
        long next = p[1];
        if (p[0] >= 0) {
#if WORKERS > 1
            if (p[2] == SHARED) share(bases, table, team, position, get_global_id(0));
            else
#endif
                call(bases, p, 0, 1);
        } else if (p[0] == SET) {
            SLOT(p[3]) = p[4];
        } else if (p[0] == AGAIN) {
            SLOT(p[3]) += 1;
            work += p[4];
        } else if (p[0] == IF_BELOW) {
            if (SLOT(p[3]) >= p[4]) next = p[5];
        } else if (p[0] == IF_TRUE) {
            if (*(__global const scalar *)(bases[0] + p[3]) == 0) next = p[4];
        } else if (p[0] == SWAP) {
            const long first = SLOT(p[3]);
            SLOT(p[3]) = SLOT(p[4]);
            SLOT(p[4]) = first;
        }
        position = next;
    }
    SLOT(0) = position;
}

/* With `is_spread`, all work-items do the one task at `position` together. */
INLINE void start(Bases bases, Instruction table, __global int *team, long position, int is_spread)
{
#if WORKERS > 1
    const bool is_leader = join(bases, table, team, get_global_id(0));
    if (is_leader) interpret(bases, table, team, position);
    leave(team, is_leader);
#elif IS_GPU
    if (is_spread) call(bases, table + position, get_global_id(0), get_global_size(0));
    else interpret(bases, table, team, position);
#else
    interpret(bases, table, team, position);
#endif
}
