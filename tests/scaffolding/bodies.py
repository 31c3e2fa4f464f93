"""Plain scalar kernel bodies, each following the steps that its skeleton lists.

They use nothing but the tiles, so an operator that passes with one has the right tiles.
"""

HELPERS = """
#define FOR(i, n) for (int i = 0; i < int(n); ++i)
#define LAST if (step == steps - 1)
#define AT(a, r, c) a[(r) / 4][(c) / 8][(r) % 4][(c) % 8]
#define MULTIPLY(sums, w) FOR(r, shared.rows) FOR(k, DEPTH) FOR(c, COLUMNS) \\
    AT(state.sums, r, c) += float(AT(shared.x, r, k)) * float(own.w[k / 8][c / 8][k % 8][c % 8]);
#define WINDOW FOR(p, POSITIONS) FOR(t, TAPS) FOR(c, CHANNELS)
#define TAP x[p * STRIDE + t * DILATION][c]
static inline float most(float a, float b) { return a > b ? a : b; }
static float exponential(float x) {
    if (x < -80) return 0;
    const int n = int(x * 1.442695f + 200.5f) - 200;
    const float r = x - n * 0.6931472f;
    const float sum = 1 + r * (1 + r / 2 * (1 + r / 3 * (1 + r / 4 * (1 + r / 5 * (1 + r / 6)))));
    return sum * __builtin_bit_cast(float, (n + 127) << 23);
}
static float sigmoid(float x) { return 1 / (1 + exponential(-most(x, -60))); }
static float softplus(float x) {
    const float e = exponential(-most(x, -x)), z = e / (2 + e), s = z * z;
    return most(x, 0) + 2 * z * (1 + s * (1.f / 3 + s * (1.f / 5 + s * (1.f / 7 + s / 9))));
}
static float inverse_root(float x) {
    float y = __builtin_bit_cast(float, 0x5f3759df - (__builtin_bit_cast(int, x) >> 1));
    FOR(i, 3) y *= 1.5f - x * y * y / 2;
    return y;
}
"""


def attention(start="state.peak[r] = -1e30f;", adjust=""):
    return f"""
    FOR(r, own.rows) {{
        if (step == 0) {{ {start} }}
        FOR(j, KEYS) {{
            if (shared.first + j < own.first_key[r] || shared.first + j > own.last_key[r]) continue;
            float s = 0;
            FOR(d, HEAD_DIM) s += float(own.q[r][d]) * float(shared.k[j][d]);
            s *= own.scale;
            {adjust}
            const float peak = most(s, state.peak[r]);
            const float old = exponential(state.peak[r] - peak), p = exponential(s - peak);
            state.peak[r] = peak;
            state.total[r] = state.total[r] * old + p;
            float *weighted = state.weighted[r];
            FOR(d, VALUE_DIM) weighted[d] = weighted[d] * old + p * shared.v[j][d];
        }}
        LAST FOR(d, VALUE_DIM) out.y[r][d] = state.weighted[r][d] / state.total[r];
    }}"""


ATTENTION_WITH_SINKS = attention(start="state.peak[r] = own.sink[r]; state.total[r] = 1;")
ATTENTION_WITH_CAP = attention(adjust="s = own.soft_cap * (2 * sigmoid(2 * s / own.soft_cap) - 1);")
ATTENTION_WITH_BIAS = attention(adjust="s += own.bias[r][j];")

LINEAR_WITH_BIAS = """
    MULTIPLY(sums, w)
    LAST FOR(r, ROWS) FOR(c, COLUMNS) AT(out.y, r, c) = AT(state.sums, r, c) + own.bias[c];"""

MIXTRAL_ROUTER = """
    FOR(r, own.rows) FOR(k, DEPTH) FOR(e, EXPERTS)
        state.scores[r][e] += float(own.x[r][k]) * float(shared.w[k][e]);
    LAST FOR(r, own.rows) {
        float *scores = state.scores[r], total = 0;
        FOR(k, TOP_K) {
            int best = 0;
            FOR(e, EXPERTS) if (scores[e] > scores[best]) best = e;
            out.indices[r][k] = best;
            total += out.weights[r][k] = exponential(scores[best]);
            scores[best] = -1e30f;
        }
        FOR(k, TOP_K) out.weights[r][k] /= total;
    }"""

MIXTRAL_EXPERTS = (
    """
    MULTIPLY(sums, w) MULTIPLY(gate_sums, gate)
    LAST FOR(r, ROWS) FOR(c, COLUMNS) {
        const float gate = AT(state.gate_sums, r, c);
        AT(out.y, r, c) = gate * sigmoid(gate) * AT(state.sums, r, c);
    }""",
    """
    MULTIPLY(sums, w)
    LAST FOR(r, ROWS) FOR(c, COLUMNS) AT(out.y, r, c) = AT(state.sums, r, c) * shared.scale[r];""",
)

CONVOLUTION = """
    WINDOW FOR(f, FILTERS) state.sums[p][f] += float(shared.TAP) * float(own.w[t][c][f]);
    LAST FOR(p, POSITIONS) FOR(f, FILTERS) out.y[p][f] = state.sums[p][f] + own.bias[f];"""

DEPTHWISE = """
    WINDOW state.partial[p][c] += float(own.TAP) * float(own.w[t][c]);
    LAST FOR(p, POSITIONS) FOR(c, CHANNELS) out.y[p][c] = state.partial[p][c] + own.bias[c];"""

MAX_POOL = """
    if (step == 0) FOR(p, POSITIONS) FOR(c, CHANNELS) state.partial[p][c] = -1e30f;
    WINDOW state.partial[p][c] = most(state.partial[p][c], own.TAP);
    LAST FOR(p, POSITIONS) FOR(c, CHANNELS) out.y[p][c] = state.partial[p][c];"""

AVG_POOL = """
    WINDOW state.partial[p][c] += own.TAP;
    LAST FOR(p, POSITIONS) FOR(c, CHANNELS) out.y[p][c] = state.partial[p][c] * own.scale[p];"""

MEAN_OF_ROWS = """
    FOR(r, RESULTS) FOR(t, own.terms) state.partial[r][0] += own.x[r][t];
    LAST FOR(r, RESULTS) out.y[r] = state.partial[r][0] / own.width;"""

MEAN_OF_COLUMNS = """
    FOR(t, own.terms) FOR(r, RESULTS) state.partial[0][r] += own.x[t][r];
    LAST FOR(r, RESULTS) out.y[r] = state.partial[0][r] / own.width;"""

GROUP_NORM = (
    """
    if (step == 0) state.pivot = own.x[0];
    FOR(i, own.count) {
        const float x = own.x[i] - state.pivot;
        state.sums[i % 32] += x, state.squares[i % 32] += x * x;
    }
    float m = 0, square = 0;
    FOR(i, 32) m += state.sums[i] / own.total, square += state.squares[i] / own.total;
    out.mean = state.pivot + m;
    out.inverse_deviation = inverse_root(square - m * m + own.eps);""",
    """
    FOR(c, CHANNELS) FOR(i, RUN)
        out.y[c][i] = (own.x[c][i] - own.mean[c]) * own.scale[c] + own.shift[c];""",
)

SELECTIVE_SCAN = """
    FOR(t, shared.tokens) FOR(c, CHANNELS) {
        const float delta = softplus(own.dt[t][c] + state.dt_bias[c]), x = own.x[t][c];
        float y = state.d[c] * x;
        FOR(n, STATES) {
            float &h = state.h[n][c];
            h = exponential(delta * state.a[n][c]) * h + delta * shared.b[t][n] * x;
            y += shared.c[t][n] * h;
        }
        out.y[t][c] = y * own.z[t][c] * sigmoid(own.z[t][c]);
    }"""

SSD_SCAN = """
    FOR(t, shared.tokens) FOR(c, CHANNELS) {
        const float delta = softplus(own.dt[t] + state.dt_bias), x = own.x[t][c];
        const float decay = exponential(delta * state.a);
        float y = state.d * x;
        FOR(n, STATES) {
            state.h[n][c] = decay * state.h[n][c] + delta * shared.b[t][n] * x;
            y += shared.c[t][n] * state.h[n][c];
        }
        out.y[t][c] = y;
    }"""

GATED_DELTA_RULE = """
    FOR(t, shared.tokens) {
        float q = 1e-6f, k = 1e-6f;
        FOR(i, KEY_DIM) q += float(shared.q[t][i]) * shared.q[t][i];
        FOR(i, KEY_DIM) k += float(shared.k[t][i]) * shared.k[t][i];
        q = shared.scale * inverse_root(q), k = inverse_root(k);
        const float decay = exponential(shared.g[t]);
        FOR(v, VALUES) {
            float correction = own.v[t][v], y = 0;
            FOR(i, KEY_DIM) correction -= k * shared.k[t][i] * (state.s[i][v] *= decay);
            FOR(i, KEY_DIM) state.s[i][v] += k * shared.k[t][i] * shared.beta[t] * correction;
            FOR(i, KEY_DIM) y += q * shared.q[t][i] * state.s[i][v];
            out.y[t][v] = y;
        }
    }"""

INT4_WITH_ZEROS = """
    FOR(r, ROWS) FOR(c, COLUMNS) {
        const int code = own.codes[r][c / 2] >> c % 2 * 4 & 15;
        out.y[r][c] = (code - own.zeros[r][c / GROUP]) * own.scales[r][c / GROUP];
    }"""

#: Pads each row of 1000 to 1010, with three zeros ahead.
PAD = """
    FOR(i, PIECE) {
        const int from = own.first + i - 3, at = from - step * CHUNK;
        if (from < 1000 && at >= 0 && at < CHUNK) out.y[i] = shared.x[at];
    }"""

MULTIPLY_ADD = "FOR(i, CHUNK) out.result[i] = float(own.x[i]) * float(own.w[i]) + own.y[i];"
