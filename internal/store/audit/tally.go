package audit

import (
	"encoding/binary"
	"math"
	"time"
)

// The bins go from a millisecond to over 15 hours. The middle of each is within a tenth of all that is in it.
const (
	binsPerDoubling = 4
	bins            = 26 * binsPerDoubling
)

// Tally counts runs, with a histogram of their durations. Tallies can be added, as quantiles cannot.
type Tally struct {
	Runs, Failures int64
	// byBin is nil until there is a run.
	byBin *[bins]uint32
}

func (t *Tally) addToBin(bin int, runs uint32) {
	if t.byBin == nil {
		t.byBin = new([bins]uint32)
	}
	t.byBin[min(max(bin, 0), bins-1)] += runs
	t.Runs += int64(runs)
}

func (t *Tally) count(run measure) {
	milliseconds := max(float64(run.duration)/float64(time.Millisecond), 1)
	t.addToBin(int(math.Round(binsPerDoubling*math.Log2(milliseconds))), 1)
	if run.failed {
		t.Failures++
	}
}

// filled yields the bins that have runs, in order.
func (t *Tally) filled(yield func(bin int, runs uint32) bool) {
	for bin := 0; t.byBin != nil && bin < bins; bin++ {
		if t.byBin[bin] > 0 && !yield(bin, t.byBin[bin]) {
			return
		}
	}
}

// Add counts another tally's runs too.
func (t *Tally) Add(other Tally) {
	t.Failures += other.Failures
	for bin, runs := range other.filled {
		t.addToBin(bin, runs)
	}
}

// Quantile returns the duration that a share of the runs did not exceed. It is zero with no runs.
func (t *Tally) Quantile(share float64) time.Duration {
	left := int64(math.Ceil(share * float64(t.Runs)))
	for bin, runs := range t.filled {
		if left -= int64(runs); left <= 0 {
			return time.Duration(math.Exp2(float64(bin)/binsPerDoubling) * float64(time.Millisecond))
		}
	}
	return 0
}

// encode writes the failures, and then each bin and its runs, all as unsigned varints.
func (t *Tally) encode() []byte {
	encoded := binary.AppendUvarint(nil, uint64(t.Failures))
	for bin, runs := range t.filled {
		encoded = binary.AppendUvarint(binary.AppendUvarint(encoded, uint64(bin)), uint64(runs))
	}
	return encoded
}

// addEncoded adds what encode wrote.
func (t *Tally) addEncoded(encoded []byte) {
	next := func() uint64 {
		value, size := binary.Uvarint(encoded)
		if size <= 0 {
			size = len(encoded)
		}
		encoded = encoded[size:]
		return value
	}
	for t.Failures += int64(next()); len(encoded) > 0; {
		t.addToBin(int(next()), uint32(next()))
	}
}
