// The convolution's input gradient as an implicit matrix product, one per stride phase and channel group:
//
//   dx[pixel, channel] = sum over the phase's taps and the group's filters k of
//                        dy[pixel moved by the tap, k] * filter[tap, k, channel]
//
// A work-group owns TILE_PIXELS x TILE_CHANNELS of dx, and a thread THREAD_PIXELS x THREAD_CHANNELS of those,
// in registers. The sum advances DEPTH filters a step. While one step is multiplied out of shared memory, the
// next is on its way from global memory to the other buffer, so a step costs one barrier.

#define PIXEL_THREADS (TILE_PIXELS / THREAD_PIXELS)
#define CHANNEL_THREADS (TILE_CHANNELS / THREAD_CHANNELS)
#define PIXEL_BLOCKS (THREAD_PIXELS / 4)
#define CHANNEL_BLOCKS (THREAD_CHANNELS / 4)

// In quads. The spare one spreads the loader's transposing writes over the banks.
#define DY_PITCH (TILE_PIXELS / 4 + 1)
#define FILTER_PITCH (TILE_CHANNELS / 4)

// Quads that a thread loads per step.
#define DY_LOADS (TILE_PIXELS * DEPTH / 4 / THREADS)
#define FILTER_LOADS ((DEPTH * FILTER_PITCH + THREADS - 1) / THREADS)

typedef struct {
  Index first_pixel;
  Index first_channel;
  Index group;
  Index row_phase;
  Index column_phase;
} Tile;

// Channel tiles come first and phases next, so the groups that run together read the same part of dy.
FUNCTION Tile tile_of(const ConvArguments* a, Index number) {
  Tile tile;
  tile.first_channel = take(&number, &a->channel_pieces) * TILE_CHANNELS;
  tile.group = take(&number, &a->groups);
  tile.column_phase = take(&number, &a->columns.phases);
  tile.row_phase = take(&number, &a->rows.phases);
  tile.first_pixel = number * TILE_PIXELS;
  return tile;
}

// The row and column count pixels of one phase. Past the last pixel, the image is past the batch.
FUNCTION Place pixel_of(const ConvArguments* a, Index number) {
  Place place;
  place.channel = 0;
  place.column = take(&number, &a->columns.pieces);
  place.row = take(&number, &a->rows.pieces);
  place.image = number;
  return place;
}

// ---- Loader

// A quad of dy is four filters at one pixel. Neighbouring threads take whichever are neighbours in memory.
FUNCTION int load_pixel(const ConvArguments* a, int load) {
  const int number = THREAD_ID + load * THREADS;
  return a->dy_along_row ? number % TILE_PIXELS : number / (DEPTH / 4);
}

FUNCTION int load_depth(const ConvArguments* a, int load) {
  const int number = THREAD_ID + load * THREADS;
  return 4 * (a->dy_along_row ? number / TILE_PIXELS : number % (DEPTH / 4));
}

// How far the sum has come.
typedef struct {
  int row_tap;
  int column_tap;
  Index k;
} Cursor;

FUNCTION void advance(const ConvArguments* a, Cursor* cursor, int column_taps) {
  cursor->k += DEPTH;
  if (cursor->k < (Index)a->group_outputs) return;
  cursor->k = 0;
  if (++cursor->column_tap < column_taps) return;
  cursor->column_tap = 0;
  ++cursor->row_tap;
}

// `place` is where the phase's first tap reads. `left` filters remain in this tap.
FUNCTION Fetched fetch_dy(const ConvArguments* a, const GLOBAL Element* dy, Place place, Cursor cursor, Index left) {
  place.channel += cursor.k;
  place.row -= cursor.row_tap * (Index)a->rows.output_step;
  place.column -= cursor.column_tap * (Index)a->columns.output_step;
  const bool inside = place.image < (Index)a->batch && is_within(place.row, a->rows.output) &&
                      is_within(place.column, a->columns.output);
  if (!inside || left <= 0) return VECTOR(Fetched, 0, 0, 0, 0);
  return fetch(dy, offset_of(&a->dy, place), (Index)a->dy.channel, live_lanes(left));
}

// ---- Register tile

// A thread's quads lie a whole row of threads apart, so a warp reads shared memory without bank conflicts.
FUNCTION void multiply(const LOCAL Quad* gradients, const LOCAL Quad* weights,
                       Quad sums[THREAD_PIXELS][CHANNEL_BLOCKS]) {
  UNROLL for (int k = 0; k < DEPTH; ++k) {
    Quad weight[CHANNEL_BLOCKS];
    UNROLL for (int c = 0; c < CHANNEL_BLOCKS; ++c) weight[c] = weights[k * FILTER_PITCH + c * CHANNEL_THREADS];
    UNROLL for (int p = 0; p < PIXEL_BLOCKS; ++p) {
      const Quad gradient = gradients[k * DY_PITCH + p * PIXEL_THREADS];
      UNROLL for (int i = 0; i < 4; ++i) {
        UNROLL for (int c = 0; c < CHANNEL_BLOCKS; ++c) {
          sums[4 * p + i][c] += splat(lane_of(gradient, i)) * weight[c];
        }
      }
    }
  }
}

// ---- Epilogue

FUNCTION Place place_in_dx(const ConvArguments* a, Tile tile, Index pixel) {
  Place place = pixel_of(a, pixel);
  place.row = tile.row_phase + place.row * (Index)a->rows.stride;
  place.column = tile.column_phase + place.column * (Index)a->columns.stride;
  return place;
}

// Stores 4 pixels x 4 channels. For a channels-first dx the block is transposed, unless a row ends inside it.
// The loop shifts the block past its first row, which keeps it in registers without four copies of the store.
FUNCTION void finish_block(const ConvArguments* a, const GLOBAL Element* add, const GLOBAL Element* gate,
                           GLOBAL Element* dx, Tile tile, Index pixel, Index channel, Quad p0, Quad p1, Quad p2,
                           Quad p3) {
  const int channels = live_lanes((Index)a->group_inputs - channel);
  const bool along_row = a->dx_along_row && place_in_dx(a, tile, pixel).column + 3 * (Index)a->columns.stride <
                                                (Index)a->columns.input;
  Quad q0 = along_row ? VECTOR(Quad, p0.x, p1.x, p2.x, p3.x) : p0;
  Quad q1 = along_row ? VECTOR(Quad, p0.y, p1.y, p2.y, p3.y) : p1;
  Quad q2 = along_row ? VECTOR(Quad, p0.z, p1.z, p2.z, p3.z) : p2;
  const Quad q3 = along_row ? VECTOR(Quad, p0.w, p1.w, p2.w, p3.w) : p3;
  ROLLED for (int i = 0; i < (along_row ? channels : 4); ++i) {
    Place place = place_in_dx(a, tile, along_row ? pixel : pixel + i);
    place.channel = tile.group * (Index)a->group_inputs + (along_row ? channel + i : channel);
    if (channels > 0 && place.image < (Index)a->batch && place.row < (Index)a->rows.input &&
        place.column < (Index)a->columns.input) {
      finish(a, add, gate, dx, place, along_row, along_row ? 4 : channels, q0);
    }
    q0 = q1;
    q1 = q2;
    q2 = q3;
  }
}

KERNEL conv(CONV_PARAMETERS) {
  SHARED Quad dy_tile[2][DEPTH * DY_PITCH];
  SHARED Quad filter_tile[2][DEPTH * FILTER_PITCH];
  APPLY_CONV_OFFSETS();
  const Tile tile = tile_of(&a, GROUP_ID);
  const Phase rows = phases[tile.row_phase];
  const Phase columns = phases[(Index)a.rows.phases.value + tile.column_phase];
  const Index first_filter = tile.group * (Index)a.group_outputs;
  const int pixel_thread = a.dx_along_row ? THREAD_ID % PIXEL_THREADS : THREAD_ID / CHANNEL_THREADS;
  const int channel_thread = a.dx_along_row ? THREAD_ID / PIXEL_THREADS : THREAD_ID % CHANNEL_THREADS;

  Place sources[DY_LOADS];
  UNROLL for (int i = 0; i < DY_LOADS; ++i) {
    sources[i] = pixel_of(&a, tile.first_pixel + load_pixel(&a, i));
    sources[i].channel = first_filter + load_depth(&a, i);
    sources[i].row += (Index)rows.first_output;
    sources[i].column += (Index)columns.first_output;
  }
  Quad sums[THREAD_PIXELS][CHANNEL_BLOCKS];
  UNROLL for (int p = 0; p < THREAD_PIXELS; ++p) {
    UNROLL for (int c = 0; c < CHANNEL_BLOCKS; ++c) sums[p][c] = splat(0.0f);
  }

  // Round n loads step n and multiplies step n - 1, so the last round finds nothing left to load.
  const Index steps = (Index)rows.taps * columns.taps * (((Index)a.group_outputs + DEPTH - 1) / DEPTH);
  Cursor cursor = {0, 0, 0};
  ROLLED for (Index step = 0; step <= steps; ++step) {
    const Index left = step < steps ? (Index)a.group_outputs - cursor.k : 0;
    const Index panel = (rows.first_tap + cursor.row_tap * (Index)a.rows.tap_step) * (Index)a.rows.filter_stride +
                        (columns.first_tap + cursor.column_tap * (Index)a.columns.tap_step) *
                            (Index)a.columns.filter_stride +
                        (first_filter + cursor.k) * (Index)a.pitch;
    Fetched gradients[DY_LOADS];
    Quad weights[FILTER_LOADS];
    UNROLL for (int i = 0; i < DY_LOADS; ++i) {
      gradients[i] = fetch_dy(&a, dy, sources[i], cursor, left - load_depth(&a, i));
    }
    UNROLL for (int i = 0; i < FILTER_LOADS; ++i) {
      const int k = (THREAD_ID + i * THREADS) / FILTER_PITCH;
      const Index channel = tile.first_channel + (THREAD_ID + i * THREADS) % FILTER_PITCH * 4;
      weights[i] = splat(0.0f);
      if (k < DEPTH && k < left && channel < (Index)a.pitch) {
        weights[i] = READ_VECTOR(Quad, filter + (panel + k * (Index)a.pitch + channel));
      }
    }

    const int next = (int)(step & 1);
    if (step > 0) multiply(dy_tile[1 - next] + pixel_thread, filter_tile[1 - next] + channel_thread, sums);

    UNROLL for (int i = 0; i < DY_LOADS; ++i) {
      LOCAL float* target = (LOCAL float*)(dy_tile[next] + load_depth(&a, i) * DY_PITCH) + load_pixel(&a, i);
      const Quad gradient = widen(gradients[i]);
      UNROLL for (int k = 0; k < 4; ++k) target[k * 4 * DY_PITCH] = lane_of(gradient, k);
    }
    UNROLL for (int i = 0; i < FILTER_LOADS; ++i) {
      const int number = THREAD_ID + i * THREADS;
      if (number < DEPTH * FILTER_PITCH) filter_tile[next][number] = weights[i];
    }
    if (step + 1 < steps) advance(&a, &cursor, columns.taps);
    BARRIER();
  }

  UNROLL for (int p = 0; p < PIXEL_BLOCKS; ++p) {
    UNROLL for (int c = 0; c < CHANNEL_BLOCKS; ++c) {
      finish_block(&a, add, gate, dx, tile, tile.first_pixel + 4 * (pixel_thread + p * PIXEL_THREADS),
                   tile.first_channel + 4 * (channel_thread + c * CHANNEL_THREADS), sums[4 * p][c],
                   sums[4 * p + 1][c], sums[4 * p + 2][c], sums[4 * p + 3][c]);
    }
  }
}
