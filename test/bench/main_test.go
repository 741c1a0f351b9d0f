package bench

import (
	"flag"
	"fmt"
	"log"
	"os"
	"testing"
)

var (
	chartTo    = flag.String("chart", "", "write the chart to this SVG `file`")
	onlyDocker = flag.Bool("only-docker", os.Geteuid() != 0, "leave out the OCI back end, which needs root")
	rounds     = flag.Int("rounds", 100, "how many samples to take of each warm run")
	loadsOnly  = flag.Int("time-loads", 0, "only time this many loads, as the benchmark of floods has a second process do")
	peersIn    = flag.String("peers", "", "the `folder` in which the library peers are installed")
	smoke      = flag.Bool("smoke", false, "take the fewest samples that show the benchmark to work")
)

func TestMain(m *testing.M) {
	if flag.Parse(); *loadsOnly > 0 {
		if err := timeLoads(*loadsOnly); err != nil {
			log.Fatal(err)
		}
		return
	}
	code := m.Run()
	fmt.Print(results.String())
	os.Exit(code)
}

// sized returns full, or small in a smoke run.
func sized[T any](full, small T) T {
	if *smoke {
		return small
	}
	return full
}

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}
