// A binary heap of indices, in the caller's memory.
#pragma once

#include <stddef.h>

namespace kiln::kernels {

/// above(a, b) says whether a belongs nearer to the root than b. The items lie `step` apart.
template <class Index, class Above>
struct Heap {
  Index* items;
  ptrdiff_t step, size;
  Above above;

  Index& operator[](ptrdiff_t place) const { return items[place * step]; }

  void Arrange() const {
    for (ptrdiff_t place = size / 2; place-- > 0;) Sink(place, (*this)[place]);
  }

  /// Sift-down: puts `item` at `place`, and moves it down to where it belongs.
  [[gnu::noinline]] void Sink(ptrdiff_t place, Index item) const {
    while (place < size / 2) {
      ptrdiff_t child = 2 * place + 1;
      if (child + 1 < size && above((*this)[child + 1], (*this)[child])) ++child;
      if (!above((*this)[child], item)) break;
      (*this)[place] = (*this)[child];
      place = child;
    }
    (*this)[place] = item;
  }

  /// Moves the root to just behind the heap, so that popping every item sorts them.
  Index Pop() {
    const Index root = (*this)[0];
    --size;
    Sink(0, (*this)[size]);
    return (*this)[size] = root;
  }
};

}  // namespace kiln::kernels
