// Package embedding owns the meaning of texts, as vectors from an OpenAI-compatible endpoint.
//
// client.go asks the endpoint, query.go keeps a search from waiting long for it,
// text.go says what is sent, and store.go keeps the vectors of skills.
package embedding

import "math"

// maxDimensions is that of the largest models in use.
const maxDimensions = 4096

// Vector is a direction, in one signed byte for each dimension. That takes a quarter
// of the memory of floats, and moves a cosine by about a thousandth.
type Vector struct {
	values []byte
	length float32
}

func quantize(floats []float32) Vector {
	var largest float64
	for _, f := range floats {
		largest = max(largest, math.Abs(float64(f)))
	}
	if largest == 0 {
		return Vector{}
	}
	values := make([]byte, len(floats))
	for i, f := range floats {
		values[i] = byte(int8(math.Round(float64(f) / largest * math.MaxInt8)))
	}
	return newVector(values)
}

func newVector(values []byte) Vector {
	return Vector{values, float32(math.Sqrt(float64(dot(values, values))))}
}

// Cosine reports false if either vector is zero, or if they are of different models, as their sizes show.
func (v Vector) Cosine(other Vector) (float32, bool) {
	if len(v.values) != len(other.values) || v.length == 0 || other.length == 0 {
		return 0, false
	}
	return float32(dot(v.values, other.values)) / (v.length * other.length), true
}

// Dimensions is the vector's size.
func (v Vector) Dimensions() int { return len(v.values) }

func dot(a, b []byte) (sum int32) {
	b = b[:len(a)]
	for i, value := range a {
		sum += int32(int8(value)) * int32(int8(b[i]))
	}
	return sum
}
