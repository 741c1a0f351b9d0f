package policy

import (
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/skilld/skilld/fault"
)

const (
	mib = 1 << 20
	gib = 1 << 30
)

// Limits bound one run. A zero field is not set.
type Limits struct {
	Timeout time.Duration
	// Memory is in bytes, and includes the files that the run writes.
	Memory int64
	// CPUs counts in steps of a thousandth.
	CPUs float64
	Pids int64
	// Disk is the bytes that the run may write; it is always below Memory.
	Disk int64
	// Output is the bytes kept of stdout, and again of stderr.
	Output int64
}

// builtinDefaults leaves Disk out, because its default follows the memory.
func builtinDefaults() Limits {
	return Limits{Timeout: time.Minute, Memory: gib, CPUs: 1, Pids: 256, Output: gib}
}

// fullImageDefaults suit the full image's programs. Chromium with six pages open has about 270
// threads and 900 MiB, and starts more threads where it sees more cores.
func fullImageDefaults() Limits {
	return Limits{Timeout: 2 * time.Minute, Memory: 2 * gib, CPUs: 2, Pids: 1024}
}

func builtinCeiling() Limits {
	return Limits{Timeout: time.Hour, Memory: 16 * gib, CPUs: 16, Pids: 4096, Disk: 16 * gib, Output: 16 * gib}
}

// minimums leave room for the init, which lives within the run's limits.
func minimums() Limits {
	return Limits{Timeout: time.Millisecond, Memory: 16 * mib, CPUs: 0.01, Pids: 16, Disk: mib, Output: 1}
}

// Validate refuses a limit that is set but too small to run anything, negative
// or not a number. The error's detail "limit" names it.
func (l Limits) Validate() error {
	if math.IsNaN(l.CPUs) || l.CPUs < 0 {
		return fault.New(fault.InvalidArgument, "cpus is %v: give a positive number such as 0.5 or 2", l.CPUs).
			With("limit", cpus.String())
	}
	values, least := l.vector(), minimums().vector()
	for which := range limitCount {
		if value := values[which]; value != 0 && value < least[which] {
			return fault.New(fault.InvalidArgument,
				"%s %s is too small: give at least %s", which, which.format(value), which.format(least[which])).
				With("limit", which.String())
		}
	}
	return nil
}

// limit names one field of Limits, so that the rules are written once for all.
type limit int

const (
	timeout limit = iota
	memory
	cpus
	pids
	disk
	output
	limitCount
)

// vector is Limits as an array of integers, indexed by limit. CPUs are in thousandths.
type vector [limitCount]int64

func (l Limits) vector() vector {
	var milliCPUs int64
	if l.CPUs > 0 {
		// The bounds keep a tiny number from becoming "not set", and a huge one from overflowing.
		milliCPUs = int64(min(max(math.Round(l.CPUs*1000), 1), 1e15))
	}
	return vector{
		timeout: int64(l.Timeout), memory: l.Memory, cpus: milliCPUs,
		pids: l.Pids, disk: l.Disk, output: l.Output,
	}
}

func (v vector) limits() Limits {
	return Limits{
		Timeout: time.Duration(v[timeout]), Memory: v[memory], CPUs: float64(v[cpus]) / 1000,
		Pids: v[pids], Disk: v[disk], Output: v[output],
	}
}

func (l limit) String() string {
	return [limitCount]string{
		timeout: "timeout", memory: "memory", cpus: "cpus", pids: "pids", disk: "disk", output: "output",
	}[l]
}

// format writes a value as the configuration file would.
func (l limit) format(value int64) string {
	switch l {
	case timeout:
		text := time.Duration(value).String()
		if strings.HasSuffix(text, "m0s") {
			text = strings.TrimSuffix(text, "0s")
		}
		return strings.Replace(text, "h0m", "h", 1)
	case cpus:
		return strconv.FormatFloat(float64(value)/1000, 'f', -1, 64)
	case pids:
		return strconv.FormatInt(value, 10)
	default:
		return units.BytesSize(float64(value))
	}
}

// Value returns the limit with a name such as "memory", in the unit that FormatLimit takes. It is
// zero for a name that is no limit's.
func (l Limits) Value(name string) int64 {
	if which, ok := limitNamed(name); ok {
		return l.vector()[which]
	}
	return 0
}

// FormatLimit writes a limit's value as the configuration would.
func FormatLimit(name string, value int64) string {
	which, _ := limitNamed(name)
	return which.format(value)
}

func limitNamed(name string) (limit, bool) {
	for which := range limitCount {
		if which.String() == name {
			return which, true
		}
	}
	return limitCount, false
}
