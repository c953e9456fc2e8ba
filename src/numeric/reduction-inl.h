// The per-element formulas of reductions and norms.

/// The sum of `term(0)` to `term(kCount - 1)`, folded by halves: the second half is added to the
/// first until one value is left. Here that tree is walked depth first, which needs few registers.
template <int kCount, int kStep = 1, class Term>
TW_LANES Float fold_halves(const Term& term, int first = 0) {
  if constexpr (kStep >= kCount) {
    return term(first);
  } else {
    const Float even = fold_halves<kCount, 2 * kStep>(term, first);
    return even + fold_halves<kCount, 2 * kStep>(term, first + kStep);
  }
}

TW_LANES Float square(Float x) { return x * x; }

TW_LANES Float inverse_deviation(Float variance, Float epsilon) {
  return splat(1.0F) / square_root(variance + epsilon);
}

/// Every norm and softmax ends in this, then times a weight and plus a bias, each step rounded. A
/// centre of 0, a scale or weight of 1 and a bias of -0 change no bit, so a kernel may skip them.
TW_LANES Float standardize(Float x, Float centre, Float scale) { return (x - centre) * scale; }
