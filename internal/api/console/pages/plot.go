package pages

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
)

// plottedTenants is how many tenants get a colour. The rest share the next one.
const plottedTenants = 5

// activity is the overview's plots, and the table that is their legend.
type activity struct {
	Total                   *v1.ActivityPoint
	Runs, Failures, Latency plot
	Tenants                 []*v1.Activity
}

// Colour returns the number of the style that a tenant's row and marks have.
func (activity) Colour(index int) int { return min(index, plottedTenants) }

// plot is drawn in a box that is one unit wide for each step and 100 high, and stretched to fit.
type plot struct {
	Name string
	// Scale labels the top, middle and bottom, and Times the start, middle and end.
	Scale, Times [3]string
	// Steps has the text for a pointer that rests on each step.
	Steps       []string
	Bars, Lines []mark
	// Dots are the points of Lines that have no neighbour.
	Dots []mark
}

// mark is an SVG path.
type mark struct {
	Colour int
	Path   string
}

func plotActivity(counted *v1.GetActivityResponse) *activity {
	a := &activity{Total: counted.GetAll().GetTotal(), Tenants: counted.GetTenants()}
	if a.Total.GetRuns() == 0 {
		return a
	}
	a.Runs = stackedBars("Runs", counted, (*v1.ActivityPoint).GetRuns)
	a.Failures = stackedBars("Failures", counted, (*v1.ActivityPoint).GetFailures)
	a.Latency = latencyLines(counted)
	return a
}

// newPlot labels the steps. say words one step's value.
func newPlot(name string, counted *v1.GetActivityResponse, say func(*v1.ActivityPoint) string) plot {
	points, step := counted.GetAll().GetPoints(), counted.GetStep().AsDuration()
	at := func(index int) time.Time { return counted.GetStart().AsTime().Add(time.Duration(index) * step) }
	layout := "15:04 UTC"
	if step > time.Hour {
		layout = "2 Jan"
	}
	p := plot{Name: name, Times: [3]string{at(0).Format(layout), at(len(points) / 2).Format(layout), "now"}}
	for i, point := range points {
		p.Steps = append(p.Steps, at(i).Format("2 Jan 15:04 UTC: ")+say(point))
	}
	return p
}

func plotted(counted *v1.GetActivityResponse) []*v1.Activity {
	return counted.GetTenants()[:min(len(counted.GetTenants()), plottedTenants)]
}

func stackedBars(name string, counted *v1.GetActivityResponse, value func(*v1.ActivityPoint) int64) plot {
	p := newPlot(name, counted, func(point *v1.ActivityPoint) string { return humanize.Comma(value(point)) })
	all, highest := counted.GetAll().GetPoints(), int64(0)
	for _, point := range all {
		highest = max(highest, value(point))
	}
	top := roundUp(float64(highest))
	p.Scale = [3]string{humanize.Commaf(top), humanize.Commaf(top / 2), "0"}
	below := make([]int64, len(all))
	stack := func(count func(step int) int64) {
		var path strings.Builder
		for i := range all {
			if n := count(i); n > 0 {
				height := 100 * float64(n) / top
				fmt.Fprintf(&path, "M%d.12 %.2fh.76v-%.2fh-.76z", i, 100-100*float64(below[i])/top, height)
				below[i] += n
			}
		}
		p.Bars = append(p.Bars, mark{len(p.Bars), path.String()})
	}
	for _, tenant := range plotted(counted) {
		stack(func(step int) int64 { return value(tenant.GetPoints()[step]) })
	}
	stack(func(step int) int64 { return value(all[step]) - below[step] })
	return p
}

// latencyLines draws each tenant's 95th percentile. A step with no run is a gap, and not a zero.
func latencyLines(counted *v1.GetActivityResponse) plot {
	p := newPlot("Latency", counted, func(point *v1.ActivityPoint) string {
		return "median " + took(point.GetMedian()) + ", 95th percentile " + took(point.GetP95())
	})
	var highest time.Duration
	for _, tenant := range plotted(counted) {
		for _, point := range tenant.GetPoints() {
			highest = max(highest, point.GetP95().AsDuration())
		}
	}
	top := time.Duration(roundUp(float64(highest)))
	p.Scale = [3]string{duration(top), duration(top / 2), "0"}
	for colour, tenant := range plotted(counted) {
		var line, dots strings.Builder
		points := tenant.GetPoints()
		has := func(i int) bool { return i >= 0 && i < len(points) && points[i].GetRuns() > 0 }
		for i, point := range points {
			at := fmt.Sprintf("%d.5 %.2f", i, 100-100*float64(point.GetP95().AsDuration())/float64(top))
			switch {
			case !has(i):
			case has(i - 1):
				line.WriteString("L" + at)
			case has(i + 1):
				line.WriteString("M" + at)
			default:
				dots.WriteString("M" + at + "h0")
			}
		}
		p.Lines, p.Dots = append(p.Lines, mark{colour, line.String()}), append(p.Dots, mark{colour, dots.String()})
	}
	return p
}

// roundUp returns the top of a scale: a round number whose half is whole.
func roundUp(highest float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(max(highest, 1))))
	for _, factor := range []float64{1, 2, 3, 4, 6, 8} {
		if top := factor * power; top >= highest && math.Mod(top, 2) == 0 {
			return top
		}
	}
	return 10 * power
}
