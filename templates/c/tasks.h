/* With MATRIX, the sequences of a group advance together. A pass is a list of tasks: large matrix
   products, whose rows are sequences and steps, and segments of all the other statements. */

typedef struct {
    long index, length;
    Past past; /* every pointer is to where step 0 would be */
    Frame *frames;
    HeldFrame *held;
    AdjointPast dpast;
    AdjointFrame *dframes;
    real *own_gradients;
} Sequence;

typedef struct Pass Pass;

/* left[i] += matrix[i][j] right[j], or a gradient matrix[i][j] += left[i] right[j]. */
typedef struct { const real *left, *matrix, *right; } Operands;

typedef struct {
    Operands (*operands)(const Pass *pass, const Sequence *sequence, long t, long block, long part);
    long height, width, i_step, j_step; /* of the matrix */
    long blocks, parts;                 /* blocks write apart, and parts add up */
    long only_for;                      /* a parameter's gradient, or past those the inputs', or -1 */
    long adds, packed, pitch;           /* where its panels are among the packed weights */
} Product;

typedef void Segment(const Pass *pass, Sequence *sequence, long t0, long t1, Scratch *scratch);

typedef struct {
    long loop; /* neighbours with the same number, unless that is 0, take each step in turn */
    long work; /* for one step of one sequence, in multiplications */
    Segment *segment;
    const Product *products;
    long count;
} Task;

struct Pass {
    const Call *call;
    const Task *tasks; /* the last has no segment and no products */
    int backwards;
    Crew *crew;
    const void *panels;
    const real *packed;
    Gradients grad;
    Sequence *sequences;
    long count, chunk, t0;
    char *memory, *scratch;
    int *status;
};

#define ROW(array, width) (pass->call->array + (sequence->index * pass->call->T + t) * (width))
#define WEIGHTS ((const Weights *)pass->call->theta)

/* A compiler that knows of `one_step` does not copy weights to the stack for the loop's sake. */
#define FORWARD_STEP(name) \
    INLINE void name##_step( \
        const Weights *restrict w, const ForwardPanels *restrict panels, const Past past[restrict], \
        Frame *restrict now, HeldFrame *restrict held, Scratch *restrict scratch, long t, \
        const real *restrict u, real *restrict y)
#define FORWARD_SEGMENT(name, one_step) \
    FORWARD_STEP(name); \
    static void name(const Pass *pass, Sequence *sequence, long t0, long t1, Scratch *scratch) \
    { \
        const Past past = sequence->past; \
        for (long t = t0; t < t1 && !(one_step && t > t0); t++) \
            name##_step(WEIGHTS, pass->panels, &past, sequence->frames + t, sequence->held + t, \
                        scratch, t, ROW(u, N_U), ROW(y, N_Y)); \
    } \
    FORWARD_STEP(name)

#define ADJOINT_STEP(name) \
    INLINE void name##_step( \
        const Weights *restrict w, const AdjointPanels *restrict panels, const Past past[restrict], \
        const Frame *restrict now, const AdjointPast dpast[restrict], AdjointFrame *restrict dnow, \
        Scratch *restrict scratch, long t, const real *restrict dy, real *restrict du)
#define ADJOINT_SEGMENT(name, one_step) \
    ADJOINT_STEP(name); \
    static void name(const Pass *pass, Sequence *sequence, long t0, long t1, Scratch *scratch) \
    { \
        const Past past = sequence->past; \
        const AdjointPast dpast = sequence->dpast; \
        for (long t = t1 - 1; t >= t0 && !(one_step && t < t1 - 1); t--) \
            name##_step(WEIGHTS, pass->panels, &past, sequence->frames + t, &dpast, sequence->dframes + t, \
                        scratch, t, ROW(dy, N_Y), pass->call->du ? ROW(du, N_U) : NULL); \
    } \
    ADJOINT_STEP(name)

#define OPERANDS_AT(name) \
    INLINE Operands name##_at( \
        const Weights *w, const Gradients *grad, const Past *past, const Frame *now, const HeldFrame *held, \
        const AdjointPast *dpast, const AdjointFrame *dnow, long t, long block, long part)
#define OPERANDS(name) \
    OPERANDS_AT(name); \
    static Operands name(const Pass *pass, const Sequence *sequence, long t, long block, long part) \
    { \
        return name##_at(WEIGHTS, &pass->grad, &sequence->past, sequence->frames + t, sequence->held + t, \
                         &sequence->dpast, sequence->dframes + t, t, block, part); \
    } \
    OPERANDS_AT(name)
