// Writes a padded block, values and fill, from a table that kernel.py builds. All counts are 64-bit.
//
// table[0..2)   the fill, repeated to 16 bytes
// table[2..6)   rows, words in a row, axes, whether the padding is on the left
// then          the block's width on each axis
// then per row  the sample's address, its size on each axis, its stride on each axis in bytes
//
// The last axis counts words. A row that no sample fills has sizes of 0.

template <typename Word>
__device__ void pad(const long long* table, Word* out) {
  const long long rows = table[2], words = table[3], axes = table[4], left = table[5];
  const long long* widths = table + 6;
  const Word* fill = (const Word*)table;
  for (long long row = blockIdx.y; row < rows; row += gridDim.y) {
    const long long* sample = widths + axes + row * (1 + 2 * axes);
    const long long* sizes = sample + 1;
    const long long* strides = sizes + axes;
    const long long step = (long long)gridDim.x * blockDim.x;
    for (long long word = (long long)blockIdx.x * blockDim.x + threadIdx.x; word < words; word += step) {
      long long rest = word, address = sample[0];
      bool real = true;
      for (long long axis = axes - 1; axis >= 0; --axis) {
        long long place = rest;
        if (axis) {
          rest /= widths[axis];
          place -= rest * widths[axis];
        }
        if (left) place -= widths[axis] - sizes[axis];
        real = real && place >= 0 && place < sizes[axis];
        address += place * strides[axis];
      }
      out[row * words + word] = real ? *(const Word*)address : fill[word & (16 / sizeof(Word) - 1)];
    }
  }
}

struct alignas(16) Wide {
  long long low, high;
};

extern "C" {
__global__ void pad1(const long long* table, char* out) { pad(table, out); }
__global__ void pad2(const long long* table, short* out) { pad(table, out); }
__global__ void pad4(const long long* table, int* out) { pad(table, out); }
__global__ void pad8(const long long* table, long long* out) { pad(table, out); }
__global__ void pad16(const long long* table, Wide* out) { pad(table, out); }
}
