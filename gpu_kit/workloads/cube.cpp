extern "C" int cube(float *values, int count) {
  for (int index = 0; index < count; index++) {
    values[index] = values[index] * values[index] * values[index];
  }
  return 0;
}
