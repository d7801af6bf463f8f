// Writes a padded block and its mask in one launch, from a table of 64-bit integers that launch.c builds:
//
//   Head
//   lengths     rows × columns: each sample's size on the padded axes
//   addresses   rows; 0 in a row that no sample fills
//   Block       of the values, followed by its axes
//   Block       of the mask, followed by its axes
//   strides     rows × (the values' axes - 1), in bytes; only if a sample is not contiguous
//
// A block's last axis counts words, and one run along it is a line. `lanes` threads share a line, so
// the divisions that find its source are made once for several words.

typedef long long Int;

struct Head {
  Int fill[2];  // repeated to 16 bytes
  Int rows, columns, left, strided, value_threads, threads;
};
struct Block {
  Int lines, lanes, axes;  // lines in a row
};
struct Axis {
  Int width, column, scale;  // a sample's size is its length in that column times the scale; or the width, for -1
};
struct alignas(16) Wide {
  Int low, high;
};

__device__ inline Int size_on(const Axis& axis, const Int* lengths) {
  return axis.column < 0 ? axis.width : lengths[axis.column] * axis.scale;
}

template <typename Word, bool is_mask>
__device__ void write_line(const Head* head, const Block* block, const Int* strides, Int thread,
                           Word* __restrict__ out) {
  const Axis* axes = (const Axis*)(block + 1);
  const Int outer = block->axes - 1, lanes = block->lanes, line = thread / lanes, row = line / block->lines;
  const Int* lengths = (const Int*)(head + 1) + row * head->columns;
  const Int* addresses = (const Int*)(head + 1) + head->rows * head->columns;
  const Int width = axes[outer].width, words = size_on(axes[outer], lengths);

  Int address = addresses[row], stride = words * (Int)sizeof(Word), rest = line - row * block->lines;
  bool real = is_mask || address;
  for (Int at = outer - 1; at >= 0; --at) {
    const Int size = size_on(axes[at], lengths);
    const Int place = rest % axes[at].width - (head->left ? axes[at].width - size : 0);
    rest /= axes[at].width;
    real = real && place >= 0 && place < size;
    address += place * (strides ? strides[row * outer + at] : stride);
    stride *= size;
  }

  const Int first = head->left ? width - words : 0, stop = real ? first + words : first;
  const Word *source = (const Word*)address, *fill = (const Word*)head->fill;
  out += line * width;
  for (Int word = thread - line * lanes; word < width; word += lanes) {
    const bool inside = word >= first && word < stop;
    if constexpr (is_mask)
      out[word] = inside;
    else
      out[word] = inside ? source[word - first] : fill[word & (16 / sizeof(Word) - 1)];
  }
}

template <typename Word>
__device__ void pad(const Head* head, Word* values, char* mask) {
  const Int thread = (Int)blockIdx.x * blockDim.x + threadIdx.x;
  const Block* of_values = (const Block*)((const Int*)(head + 1) + head->rows * (head->columns + 1));
  const Block* of_mask = (const Block*)((const Axis*)(of_values + 1) + of_values->axes);
  const Int* strides = head->strided ? (const Int*)((const Axis*)(of_mask + 1) + of_mask->axes) : nullptr;
  if (thread < head->value_threads)
    write_line<Word, false>(head, of_values, strides, thread, values);
  else if (thread < head->threads)
    write_line<char, true>(head, of_mask, nullptr, thread - head->value_threads, mask);
}

extern "C" {
__global__ void pad1(const Head* table, char* values, char* mask) { pad(table, values, mask); }
__global__ void pad2(const Head* table, short* values, char* mask) { pad(table, values, mask); }
__global__ void pad4(const Head* table, int* values, char* mask) { pad(table, values, mask); }
__global__ void pad8(const Head* table, Int* values, char* mask) { pad(table, values, mask); }
__global__ void pad16(const Head* table, Wide* values, char* mask) { pad(table, values, mask); }
}
