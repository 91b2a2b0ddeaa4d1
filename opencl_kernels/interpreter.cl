/* A kernel that runs any program, from a list of instructions. `assembler.py` writes those.
 *
 * A work-item has a file of registers in scratch memory, in which the program's arrays lie too. A
 * register holds VECTORS vectors, so that one instruction serves many points. Rows come and go as
 * columns, and their number is a multiple of the points of a work-item. ARITHMETIC has a case for
 * each expression.
 */
#define POINTS (VECTORS * LANES)
#define EACH UNROLLED for (int v = 0; v < VECTORS; v++)
#define EACH_IN_TURN _Pragma("nounroll") for (int v = 0; v < VECTORS; v++)
#define R(place) SCRATCH(place)
#define COLUMN(array, k) \
    (*(__global unaligned_lanes *)(array + (size_t)(k) * rows + row + v * LANES))

#if IS_DOUBLE
#define WHOLE(place) FROM_WORDS(R(place))
#define SET_WHOLE(place, value) { const whole given = value; R(place) = WORD(given, 0); }
#else
#define WHOLE(place) FROM_WORDS(R(place), R(place + 1))
#define SET_WHOLE(place, value) \
    { const whole given = value; R(place) = WORD(given, 0); R(place + 1) = WORD(given, 1); }
#endif

KERNEL void run(const ulong rows, __global const scalar *restrict table,
                __global const int *restrict positions, __global real *scratch,
                __global int *flag, __global const int *restrict code,
                __global const scalar *restrict numbers, const ulong registers,
                __global scalar *restrict inputs, __global scalar *restrict outputs)
{
    const size_t item = get_global_id(0), items = get_global_size(0);
    __global real *const file = scratch + FILE_START;
    int index[INDICES];
    index[0] = 0;
    BEGIN
    for (size_t row = item * POINTS; row < rows; row += items * POINTS) {
        for (__global const int *next = code; next[0] != STOP;) {
            const int op = next[0], d = next[1], a = next[2], b = next[3], c = next[4];
            next += 5;
#define ADDRESS (a + b * index[c])
            switch (op) {
            case INDEX: index[d] = ADDRESS; break;
            case INDEX_ADD: index[d] += ADDRESS; break;
            case INDEX_DIVIDE: index[d] = index[c] / a; break;
            case INDEX_REMAINDER: index[d] = index[c] % a; break;
            case INDEX_LOOK_UP: index[d] = positions[ADDRESS]; break;
            case NEXT: if (++index[c] < a) next = code + 5 * d; break;
            case SKIP_UNLESS: {
                bool going = false;
                EACH going |= GOING(R(a));
                if (!going) next = code + 5 * d;
            } break;
            case MOVE_FROM: EACH R(d) = R(ADDRESS); break;
            case MOVE_TO: EACH R(ADDRESS) = R(d); break;
            case FROM_TABLE: EACH R(d) = TABLE(ADDRESS); break;
            case NUMBER: EACH R(d) = CONSTANT(numbers[a]); break;
#if INTERVALS /* index[1] is the width of the array, which has a column for each end */
            case ENDS: EACH R(d) = INTERVAL(numbers[a], numbers[a + 1], numbers[a + 2]); break;
            case INPUT:
                EACH R(d) = make(COLUMN(inputs, ADDRESS), COLUMN(inputs, ADDRESS + index[1]), NOWHERE);
                break;
            case OUTPUT:
                EACH {
                    COLUMN(outputs, ADDRESS) = R(d).lo;
                    COLUMN(outputs, ADDRESS + index[1]) = R(d).hi;
                }
                break;
            case DECORATE:
                EACH {
                    const lanes old = COLUMN(outputs, a);
                    const bits own = R(d).discontinuous;
                    COLUMN(outputs, a) = own < 0 ? K(1) : (own > 0) & (old == ZERO) ? K(2) : old;
                }
                break;
#else /* index[1] is the extent of a gather or scatter, and index[2] where it starts */
            case INPUT: EACH R(d) = COLUMN(inputs, ADDRESS); break;
            case OUTPUT: EACH { COLUMN(outputs, ADDRESS) = R(d); checksum += R(d); } break;
            case INDEX_PLACE: { const int v = 0; index[d] += b * PLACE_OF(WHOLE(a), c); } break;
            case PICK_TABLE: EACH_IN_TURN R(d) = GATHER_TABLE(index[2], b, index[1], WHOLE(a)); break;
            case PICK: EACH_IN_TURN R(d) = GATHER_SCRATCH(index[2], b, index[1], WHOLE(a)); break;
            case PUT: EACH_IN_TURN SCATTER_SCRATCH(index[2], b, index[1], WHOLE(a), R(d)) break;
            case END_RUN:
                if (index[c] % b == b - 1) EACH_IN_TURN {
                    real runs = R(d), run = R(a);
                    end_run(&runs, &run);
                    R(d) = runs, R(a) = run;
                }
                break;
#endif
            ARITHMETIC
            }
        }
    }
    END
}
