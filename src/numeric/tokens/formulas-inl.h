// The float steps of sampling. docs/precision.md has the whole.

/// NaN counts as -inf, and -0 as 0.
TW_LANES Float clean_logit(Float x) { return at_least(x, splat(-kInfinity)) + splat(0.0F); }

/// The logarithm of a token's probability over the first one's. It never falls as x grows.
TW_LANES Float log_ratio(Float x, Float max, Float inverse_temperature) {
  return select(equal(x, max), splat(0.0F), (x - max) * inverse_temperature);
}
