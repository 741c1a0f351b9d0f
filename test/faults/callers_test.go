package faults

import (
	"context"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/skilld/skilld/client"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
)

// stallReading starts a run with endless output, and reads only its first
// message. The caller stays connected until the test ends.
func stallReading(t *testing.T, d *daemon, name string, limits *v1.Limits) {
	t.Helper()
	stream, err := d.Dial(client.Options{}).Skills.StreamScript(t.Context())
	expect.NoError(t, err)
	request := evalIn(name, name, "yes")
	request.Limits = limits
	expect.NoError(t, stream.Send(&v1.StreamScriptRequest{Part: &v1.StreamScriptRequest_Start{Start: &v1.StreamStart{Run: request}}}))
	// A line of progress may come before the run has begun.
	for part := new(v1.StreamScriptResponse); part.GetStdout() == nil; {
		part, err = stream.Recv()
		expect.NoError(t, err)
	}
}

func TestCallerThatStopsReadingHoldsNothingPastTheDeadline(t *testing.T) {
	t.Parallel()
	d := startWithEval(t, "pool: {min: 1}\ncapacity: {runs: 1}")
	stallReading(t, d, "work", &v1.Limits{Timeout: durationpb.New(3 * time.Second)})
	// This needs the only slot, and the same workspace.
	daemontest.Prints(t, d.Client, evalIn("work", "", "echo next"), "next\n")
	d.AwaitWarm()
	d.stopsCleanly()
}

func TestRetriesWithOneRequestIDRunTheScriptOnce(t *testing.T) {
	t.Parallel()
	d := startWithEval(t, "pool: {min: 1}")
	request := evalIn("log", "once", "sleep 2; echo ran >>log; cat log")

	// The first caller's connection breaks once its run is under way.
	first := d.Dial(client.Options{})
	var callers sync.WaitGroup
	callers.Go(func() { _, _ = first.Skills.RunScript(context.Background(), request) })
	expect.Eventually(t, "the script to start", func() bool {
		live, err := d.Client.Records.ListRecords(t.Context(), &v1.ListRecordsRequest{Live: true, Outcome: "running"})
		return err == nil && len(live.Records) > 0 || outcomes(t, d.Client)["once"] == "exited"
	})
	first.Close()

	for range 4 {
		callers.Go(func() {
			response, err := d.Client.Skills.RunScript(t.Context(), request)
			if string(response.GetStdout()) != "ran\n" || !response.Replayed {
				t.Errorf("a retry gave %v, error %v", response, err)
			}
		})
	}
	callers.Wait()
	daemontest.Prints(t, d.Client, evalIn("log", "", "cat log"), "ran\n")
}
