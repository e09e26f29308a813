#include "panel.hpp"

namespace {

// Some tiles of one panel, one below the other.
template <int Rows, int Vectors>
struct Tiles {
  KERNEL static void run(Product& product, const Epilogue& epilogue, const Patch& patch, Pass pass,
                         Lookahead& lookahead) {
    for (i64 pixel = patch.pixel; pixel < patch.pixel + patch.count; pixel += Rows) {
      Floats sums[Rows][Vectors];
      lookahead.direct(product);
      multiply(product, sums);
      product.rows += Rows * product.pitch;
      product.ahead = static_cast<const char*>(product.ahead) + product.ahead_step * product.depth;
      epilogue.early(sums, {pixel, Rows, patch.channel, patch.channels}, pass);
    }
  }
};

}  // namespace

void multiply_panel(Product product, const Epilogue& epilogue, Patch patch, Pass pass, Lookahead& lookahead) {
  for (i64 left = patch.count; left; left -= patch.count, patch.pixel += patch.count) {
    const int rows = tile_rows(left);
    patch.count = left > 2 * kTileRows + 3 ? (left - 4) / kTileRows * kTileRows : rows;
    tile_function<Tiles>(rows, (patch.channels + kWidth - 1) / kWidth)(product, epilogue, patch, pass,
                                                                       lookahead);
  }
}
