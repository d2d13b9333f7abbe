/* Matrix products, in tiles of several rows by several vectors whose totals stay in registers.
   Every total is summed in the same order, whichever tile it falls in. */

#define TILE_ROWS (COLUMN == 16 ? 8 : 4)
#define MOST_ROWS 128
#define STRETCH (8192 / VECTOR_BYTES) /* of a sum, so that a tile's vectors stay in the first cache */

/* Row r adds, to out[r][column * out_step], the sum over k of in[r][k * in_step] times the panel's
   [column][k]. A panel holds LANES columns to a vector, with `pitch` vectors from one to the next. */
typedef struct {
    long count, depth, in_step, out_step;
    const real *in[MOST_ROWS];
    real *out[MOST_ROWS];
} Rows;

typedef struct { const vec *panel; long pitch, column, columns, from, to; int adds; } Strip;

OUTLINE void store_edge(const Rows *rows, long row, long count, const Strip *strip, const real *totals, long pitch)
{
    for (long r = 0; r < count; r++, totals += pitch) {
        real *out = rows->out[row + r] + strip->column * rows->out_step;
        long c = 0;
        for (; rows->out_step == 1 && c + LANES <= strip->columns; c += LANES)
            LANES_AT(out[c]) = strip->adds ? LANES_AT(out[c]) + LANES_AT(totals[c]) : LANES_AT(totals[c]);
        for (out += c * rows->out_step; c < strip->columns; c++, out += rows->out_step)
            *out = strip->adds ? *out + totals[c] : totals[c];
    }
}

/* A tile that overhangs repeats its last row and vector, which keeps branches out of the sum. */
INLINE void tile(const int R, const int V, const Rows *rows, long row, const Strip *strip)
{
    const long count = LESSER(R, rows->count - row), step = rows->in_step;
    const real *in[TILE_ROWS];
    const vec *panel[8];
    vec sum[TILE_ROWS][8];
    UNROLL for (int r = 0; r < R; r++) {
        in[r] = rows->in[row + LESSER(r, count - 1)];
        const real *out = rows->out[row + LESSER(r, count - 1)] + strip->column;
        if (R > 2) __builtin_prefetch(out), __builtin_prefetch(out + V * LANES - 1);
        UNROLL for (int v = 0; v < V; v++) sum[r][v] = splat(0);
    }
    UNROLL for (int v = 0; v < V; v++)
        panel[v] = strip->panel + LESSER(v, (strip->columns - 1) / LANES) * strip->pitch;
    UNROLL_BY(2) for (long k = strip->from, end = strip->to; k < end; k++)
        if (R < V)
            UNROLL for (int v = 0; v < V; v++)
                UNROLL for (int r = 0; r < R; r++) sum[r][v] += v_times(in[r][k * step], panel[v][k]);
        else
            UNROLL for (int r = 0; r < R; r++)
                UNROLL for (int v = 0; v < V; v++) sum[r][v] += v_times(in[r][k * step], panel[v][k]);
    if (count == R && strip->columns == V * LANES && rows->out_step == 1) {
        const int adds = strip->adds;
        UNROLL for (int r = 0; r < R; r++) {
            loose_vec *out = (loose_vec *)(rows->out[row + r] + strip->column);
            UNROLL for (int v = 0; v < V; v++) out[v] = adds ? out[v] + sum[r][v] : sum[r][v];
        }
    } else {
        vec totals[TILE_ROWS][8];
        UNROLL for (int r = 0; r < R; r++) UNROLL for (int v = 0; v < V; v++) totals[r][v] = sum[r][v];
        store_edge(rows, row, count, strip, (real *)totals, 8 * LANES);
    }
}

#define TILE(name, R, V) \
    OUTLINE void name(const Rows *rows, long row, const Strip *strip) { tile(R, V, rows, row, strip); }
TILE(tile_1_by_8, 1, 8)
TILE(tile_1_by_4, 1, 4)
TILE(tile_2_by_5, 2, 5)
TILE(tile_2_by_3, 2, 3)
TILE(tile_4_by_3, 4, 3)
TILE(tile_full_by_2, TILE_ROWS, 2)
TILE(tile_full_by_3, TILE_ROWS, 3)

/* Columns `first` to `end`. The panel begins at `first`, which is a multiple of LANES. */
static void multiply(const Rows *rows, const vec *panel, long pitch, long first, long end, int adds)
{
    const long most = rows->count == 1 ? 8 : rows->count == 2 ? 5 : 3;
    for (long column = first, vectors; column < end; column += vectors * LANES, panel += vectors * pitch) {
        const long left = CEIL(end - column, LANES);
        vectors = left > 2 * most ? most : left > most ? CEIL(left, 2) : left;
        for (long from = 0; from < rows->depth; from += STRETCH) {
            const Strip strip = {panel, pitch, column, LESSER(vectors * LANES, end - column),
                                 from, LESSER(from + STRETCH, rows->depth), adds || from};
            for (long row = 0; row < rows->count; row += TILE_ROWS) {
                const long count = rows->count - row;
                if (count == 1) (vectors > 4 ? tile_1_by_8 : tile_1_by_4)(rows, row, &strip);
                else if (count == 2) (vectors > 3 ? tile_2_by_5 : tile_2_by_3)(rows, row, &strip);
                else if (TILE_ROWS > 4 && count <= 4) tile_4_by_3(rows, row, &strip);
                else (vectors > 2 ? tile_full_by_3 : tile_full_by_2)(rows, row, &strip);
            }
        }
    }
}

/* Copies columns `first` to `end` of `count` lines into a panel. Line k is at lines[k], and its
   columns are `step` apart. */
static void pack_lines(vec *panel, long pitch, const real *const *lines, long count, long step, long first, long end)
{
    for (long k = 0; k < count; k++) {
        vec *to = panel + k;
        long column = first;
        for (; step == 1 && column + LANES <= end; column += LANES, to += pitch) *to = LANES_AT(lines[k][column]);
        for (; column < end; column += LANES, to += pitch)
            for (long lane = 0; lane < LANES; lane++)
                ((real *)to)[lane] = column + lane < end ? lines[k][(column + lane) * step] : 0;
    }
}

/* The same from matrix[column * column_step + k * k_step]. */
static void pack_matrix(vec *panel, long pitch, const real *matrix, long column_step, long k_step, long depth, long first, long end)
{
    const long whole = k_step == 1 ? depth / LANES * LANES : 0;
    for (long column = first; whole && column < end; column += LANES)
        for (long k = 0; k < whole; k += LANES) {
            vec square[LANES];
            UNROLL for (int lane = 0; lane < LANES; lane++)
                square[lane] = LANES_AT(matrix[LESSER(column + lane, end - 1) * column_step + k]);
            transpose(square);
            UNROLL for (int lane = 0; lane < LANES; lane++) panel[(column - first) / LANES * pitch + k + lane] = square[lane];
        }
    for (long k = whole; k < depth; k++)
        pack_lines(panel + k, pitch, &(const real *){matrix + k * k_step}, 1, column_step, first, end);
}
