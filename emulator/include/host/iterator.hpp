// Iterators that step through memory one aligned vector at a time.
#pragma once

#include "memory.hpp"

namespace iron {

// T is const for a read-only iterator.
template <class T, unsigned N, bool Restricted = false>
class vector_iterator {
  using vector = aie::vector<std::remove_const_t<T>, N>;
  using target = std::conditional_t<std::is_const_v<T>, const vector, vector>;

 public:
  explicit vector_iterator(T *pointer) : at_(reinterpret_cast<target *>(pointer)) {}

  target &operator*() const { return *at_; }
  target *operator->() const { return at_; }
  target &operator[](int offset) const { return at_[offset]; }
  bool operator==(const vector_iterator &) const = default;

  vector_iterator &operator+=(int offset) {
    at_ += offset;
    return *this;
  }
  vector_iterator &operator-=(int offset) { return *this += -offset; }
  vector_iterator &operator++() { return *this += 1; }
  vector_iterator &operator--()
    requires(!Restricted)
  {
    return *this -= 1;
  }
  vector_iterator operator++(int) { return (*this += 1) - 1; }
  vector_iterator operator--(int) { return (*this -= 1) + 1; }
  vector_iterator operator+(int offset) const { return vector_iterator(*this) += offset; }
  vector_iterator operator-(int offset) const { return vector_iterator(*this) -= offset; }

 private:
  target *at_;
};

}  // namespace iron

namespace aie {

template <unsigned N, class T>
auto begin_vector(T *pointer) {
  return iron::vector_iterator<T, N>(pointer);
}

template <unsigned N, class T>
auto cbegin_vector(const T *pointer) {
  return begin_vector<N>(pointer);
}

template <unsigned N, class T>
auto begin_restrict_vector(T *pointer) {
  return iron::vector_iterator<T, N, true>(pointer);
}

template <unsigned N, class T>
auto cbegin_restrict_vector(const T *pointer) {
  return begin_restrict_vector<N>(pointer);
}

}  // namespace aie
