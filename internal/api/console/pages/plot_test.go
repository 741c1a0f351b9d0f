package pages

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
)

func TestPlotsStackTenantsAndLeaveGaps(t *testing.T) {
	// Each run of a step adds 100 ms to its 95th percentile.
	series := func(runs ...int64) *v1.Activity {
		activity := &v1.Activity{Total: &v1.ActivityPoint{Runs: 1}}
		for _, n := range runs {
			p95 := durationpb.New(time.Duration(n) * 100 * time.Millisecond)
			activity.Points = append(activity.Points, &v1.ActivityPoint{Runs: n, P95: p95})
		}
		return activity
	}
	got := plotActivity(&v1.GetActivityResponse{
		Start: timestamppb.New(time.Unix(0, 0)), Step: durationpb.New(time.Minute),
		Tenants: []*v1.Activity{series(1, 2, 0, 1), series(0, 1, 0, 0)}, All: series(1, 4, 0, 1),
	})
	wantBars := []mark{
		{0, "M0.12 100.00h.76v-25.00h-.76zM1.12 100.00h.76v-50.00h-.76zM3.12 100.00h.76v-25.00h-.76z"},
		{1, "M1.12 50.00h.76v-25.00h-.76z"},
		{2, "M1.12 25.00h.76v-25.00h-.76z"}, // the tenants that are not listed
	}
	if !slices.Equal(got.Runs.Bars, wantBars) || got.Runs.Scale != [3]string{"4", "2", "0"} {
		t.Errorf("the runs are %v on the scale %v", got.Runs.Bars, got.Runs.Scale)
	}
	latency := got.Latency
	if latency.Lines[0].Path != "M0.5 50.00L1.5 0.00" || latency.Dots[0].Path != "M3.5 50.00h0" ||
		latency.Scale != [3]string{"200 ms", "100 ms", "0"} {
		t.Errorf("the latency is %+v", latency)
	}
	if got.Failures.Scale != [3]string{"2", "1", "0"} {
		t.Errorf("with no failures the scale is %v", got.Failures.Scale)
	}
}

func TestDurationsKeepThreeDigits(t *testing.T) {
	for d, want := range map[time.Duration]string{
		0: "0 ms", 70 * time.Microsecond: "0.07 ms", 999499 * time.Microsecond: "1 s",
		999400 * time.Microsecond: "999 ms", 12345 * time.Millisecond: "12.3 s", 90 * time.Second: "1m30s",
	} {
		if got := duration(d); got != want {
			t.Errorf("%v is %q, want %q", d, got, want)
		}
	}
}
