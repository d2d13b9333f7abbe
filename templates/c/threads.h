/* Threads live for one call, so a forked child needs nothing. The jobs are the same for any number
   of threads, and so are the results. */

typedef struct Team {
    const Call *call;
    int (*group)(const struct Team *team, void *work, long group, long job);
    size_t work_size; /* each thread has this much memory of its own */
    const void *panels, *adjoint_panels;
    real *partial; /* each job's share of the gradient */
    long next;
    int status;
} Team;

/* Subnormal numbers are a hundred times slower on some processors, so they count as 0 in here. */
#if defined(__x86_64__)
#define FLUSH_TO_ZERO 0x8040
INLINE unsigned long float_mode(void) { unsigned mode; __asm__ volatile("stmxcsr %0" : "=m"(mode)); return mode; }
INLINE void set_float_mode(unsigned mode) { __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }
#elif defined(__aarch64__)
#define FLUSH_TO_ZERO (1 << 24)
INLINE unsigned long float_mode(void) { unsigned long mode; __asm__ volatile("mrs %0, fpcr" : "=r"(mode)); return mode; }
INLINE void set_float_mode(unsigned long mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
#define FLUSH_TO_ZERO 0
INLINE unsigned long float_mode(void) { return 0; }
INLINE void set_float_mode(unsigned long mode) {}
#endif

INLINE void *aligned(void *block) { return (void *)(CEIL((uintptr_t)block, 64) * 64); }

static void *take_jobs(void *argument)
{
    Team *team = argument;
    const Call *call = team->call;
    const long groups = CEIL(call->end - call->begin, GROUP), jobs = LESSER(call->jobs, groups);
    void *work = malloc(team->work_size + 64);
    int status = work ? DONE : NO_MEMORY;
    const unsigned long mode = float_mode();
    set_float_mode(mode | FLUSH_TO_ZERO);
    for (long job; work && (job = __atomic_fetch_add(&team->next, 1, __ATOMIC_RELAXED)) < jobs;)
        for (long group = job; group < groups; group += jobs)
            status |= team->group(team, aligned(work), group, job);
    set_float_mode(mode);
    free(work);
    __atomic_fetch_or(&team->status, status, __ATOMIC_RELAXED);
    return NULL;
}

/* Linux often queues a new thread behind its maker, where it waits for as long as a call takes. */
static void keep_off_this_core(pthread_attr_t *placement)
{
#ifdef __GLIBC__
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores)) return;
    CPU_CLR(sched_getcpu(), &cores);
    if (CPU_COUNT(&cores)) pthread_attr_setaffinity_np(placement, sizeof cores, &cores);
#endif
}

static int run_team(Team *team)
{
    const Call *call = team->call;
    const long wanted = LESSER(LESSER(call->threads, call->jobs), CEIL(call->end - call->begin, GROUP));
    pthread_t helpers[wanted + 1];
    long started = 0;
    if (wanted > 1) {
        pthread_attr_t placement;
        pthread_attr_init(&placement);
        keep_off_this_core(&placement);
        while (started + 1 < wanted && !pthread_create(&helpers[started], &placement, take_jobs, team)) started++;
        pthread_attr_destroy(&placement);
    }
    take_jobs(team);
    while (started) pthread_join(helpers[--started], NULL);
    return team->status;
}

/* Runs the team with the parameters copied into the order that the steps read them in. */
static int run_with_panels(Team team, int forward, int adjoint)
{
    struct Panels { ForwardPanels forward; AdjointPanels adjoint; };
    void *block = malloc(sizeof(struct Panels) + 64);
    if (!block) return NO_MEMORY;
    struct Panels *panels = aligned(block);
    if (forward) fill_forward_panels(&panels->forward, (const Weights *)team.call->theta);
    if (adjoint) fill_adjoint_panels(&panels->adjoint, (const Weights *)team.call->theta);
    team.panels = &panels->forward, team.adjoint_panels = &panels->adjoint;
    const int status = run_team(&team);
    free(block);
    return status;
}
