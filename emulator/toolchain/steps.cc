// Replays a table of copies, fills and kernel calls. toolchain/steps.py lays the table out.
#include <stdint.h>

namespace {

using word = int64_t;
constexpr int max_rank = 8;

enum kind : word { copy_step, fill_step, call_step };

struct place {
  word memory, offset;
};
using memory = char *;

// Runs of `run` contiguous bytes, repeated along dimensions that are listed innermost first.
struct pattern {
  word run, rank, sizes[max_rank], strides[max_rank];
};
struct stream {
  place at;
  word pattern, start;
};

struct copy {
  word kind, size;
  stream destination, source;
};
struct fill {
  word kind, size;
  place at;
  word value;
};
// A scalar has no memory, and its bits stand in for the offset.
struct argument {
  place at;
  word size;
};

// What a kernel receives for each parameter: an address and its bounds, or a value.
struct passed {
  word value, size;
};
using kernel = int (*)(const passed *, void *state, void *modes, word *fault);
struct call {
  word kind, count;
  kernel function;
  void *state, *modes;
};

// Walks a pattern from some byte of its stream onwards.
class cursor {
 public:
  cursor(const stream &from, const word *table, const memory *memories)
      : shape_(*reinterpret_cast<const pattern *>(table + from.pattern)),
        at_(memories[from.at.memory] + from.at.offset),
        within_(from.start) {
    if (shape_.rank == 0) return;
    word runs = from.start / shape_.run;
    within_ = from.start % shape_.run;
    for (int axis = 0; axis < shape_.rank; ++axis) {
      index_[axis] = runs % shape_.sizes[axis];
      runs /= shape_.sizes[axis];
      at_ += index_[axis] * shape_.strides[axis];
    }
  }

  char *address() const { return at_ + within_; }
  word contiguous() const { return shape_.run - within_; }

  void advance(word bytes) {
    if ((within_ += bytes) < shape_.run) return;
    within_ = 0;
    for (int axis = 0; axis < shape_.rank; ++axis) {
      at_ += shape_.strides[axis];
      if (++index_[axis] < shape_.sizes[axis]) return;
      at_ -= shape_.sizes[axis] * shape_.strides[axis];
      index_[axis] = 0;
    }
  }

 private:
  const pattern &shape_;
  char *at_;
  word within_, index_[max_rank];
};

template <int Chunk>
void move_chunks(char *&to, const char *&from, word &bytes) {
  for (; bytes >= Chunk; bytes -= Chunk, to += Chunk, from += Chunk)
    __builtin_memcpy_inline(to, from, Chunk);
}

// No C library is linked, and most runs are too short to be worth a call.
void move_bytes(char *to, const char *from, word bytes) {
  move_chunks<64>(to, from, bytes);
  move_chunks<16>(to, from, bytes);
  move_chunks<4>(to, from, bytes);
  move_chunks<1>(to, from, bytes);
}

word smaller(word a, word b) { return a < b ? a : b; }

void run_copy(const copy &step, const word *table, const memory *memories) {
  cursor to(step.destination, table, memories), from(step.source, table, memories);
  for (word left = step.size; left > 0;) {
    const word bytes = smaller(left, smaller(to.contiguous(), from.contiguous()));
    move_bytes(to.address(), from.address(), bytes);
    to.advance(bytes);
    from.advance(bytes);
    left -= bytes;
  }
}

void run_fill(const fill &step, const memory *memories) {
  using block = uint32_t __attribute__((ext_vector_type(16)));
  const block values = uint32_t(step.value);
  char *start = memories[step.at.memory] + step.at.offset;
  for (word done = 0; done < step.size; done += sizeof(block))
    move_bytes(start + done, reinterpret_cast<const char *>(&values),
               smaller(step.size - done, sizeof(block)));
}

int run_call(const call &step, const memory *memories, word *fault) {
  const argument *arguments = reinterpret_cast<const argument *>(&step + 1);
  passed values[MAX_ARGUMENTS];
  for (word i = 0; i < step.count; ++i) {
    const auto [at, size] = arguments[i];
    values[i] = {at.memory < 0 ? at.offset : word(memories[at.memory] + at.offset), size};
  }
  return step.function(values, step.state, step.modes, fault);
}

// The device has no subnormals, so the host's are switched off for as long as this lives.
class flush_subnormals {
#if defined(__x86_64__)
  static constexpr uint64_t flags = 0x8040;
  static uint64_t read() { return __builtin_ia32_stmxcsr(); }
  static void write(uint64_t control) { __builtin_ia32_ldmxcsr(control); }
#else
  static constexpr uint64_t flags = 1 << 24;
  static uint64_t read() { return __builtin_arm_rsr64("fpcr"); }
  static void write(uint64_t control) { __builtin_arm_wsr64("fpcr", control); }
#endif
  const uint64_t saved_ = read();

 public:
  flush_subnormals() { write(saved_ | flags); }
  ~flush_subnormals() { write(saved_); }
};

}  // namespace

// Returns how many steps finished. If that is fewer than `count`, `fault` says why.
extern "C" word run_steps(const word *table, const word *starts, const int32_t *order, word count,
                          const memory *memories, word *fault) {
  const flush_subnormals flushing;
  for (word position = 0; position < count; ++position) {
    const word *step = table + starts[order[position]];
    if (*step == copy_step) {
      run_copy(*reinterpret_cast<const copy *>(step), table, memories);
    } else if (*step == fill_step) {
      run_fill(*reinterpret_cast<const fill *>(step), memories);
    } else if (run_call(*reinterpret_cast<const call *>(step), memories, fault)) {
      return position;
    }
  }
  return count;
}
