package faults

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/expect"
	"github.com/skilld/skilld/test/kit/postgrestest"
)

func sharedStore(t *testing.T, url string) (config string) {
	key := filepath.Join(t.TempDir(), "key")
	expect.NoError(t, os.WriteFile(key, []byte(strings.Repeat("a", 64)), 0o600))
	return fmt.Sprintf("store: {database: %q, blobs: %q, key_file: %q}", url, "file://"+t.TempDir(), key)
}

func TestSurvivorEndsADeadReplicasRunAndOutlastsTheDatabase(t *testing.T) {
	t.Parallel()
	server := postgrestest.Start(t)
	options := daemontest.Options{Config: sharedStore(t, server.NewDatabase(t))}
	doomed, survivor := daemontest.StartProcess(t, options), daemontest.StartProcess(t, options)
	daemontest.Upload(t, doomed.Client, "tool", map[string]string{"wait.sh": "sleep 600", "hello.sh": "echo hello"})
	awaitOutcome := func(want string) {
		expect.Eventually(t, "a run that is "+want, func() bool {
			listed, _ := survivor.Client.Records.ListRecords(t.Context(), &v1.ListRecordsRequest{Outcome: want})
			return len(listed.GetRecords()) == 1
		})
	}
	waiting := daemontest.Script("tool", "wait.sh")
	waiting.RequestId = "once"
	lost := make(chan error, 1)
	go func() {
		_, err := doomed.Client.Skills.RunScript(t.Context(), waiting)
		lost <- err
	}()
	awaitOutcome("running")
	doomed.Kill()
	if <-lost == nil {
		t.Error("the killed replica's run had a result")
	}
	_, err := survivor.Client.Skills.RunScript(t.Context(), waiting)
	expect.Refused(t, err, fault.RequestIDReused, "interrupted")
	awaitOutcome("interrupted")
	// This removes the containers that it left.
	doomed.Start()

	server.Crash()
	hello := daemontest.Script("tool", "hello.sh")
	_, err = survivor.Client.Skills.RunScript(t.Context(), hello)
	expect.Refused(t, err, fault.StoreUnavailable, "database")
	server.Resume()
	survivor.AwaitLog("has rejoined")
	expect.Eventually(t, "a run", func() bool {
		ran, _ := survivor.Client.Skills.RunScript(t.Context(), hello)
		return string(ran.GetStdout()) == "hello\n"
	})
	if strings.Contains(survivor.Log()+daemontest.Status(t, survivor.Client).String(), postgrestest.Password) {
		t.Error("the log or the status has the database's password")
	}
}

// On a real network each costs a few hundred microseconds, of a run that takes a few milliseconds.
func TestWarmRunTakesFewRoundTripsToTheDatabase(t *testing.T) {
	t.Parallel()
	network := postgrestest.NewProxy(t, postgrestest.NewDatabase(t))
	d := daemontest.StartProcess(t, daemontest.Options{Config: sharedStore(t, network.URL)})
	caller := d.Dial(client.Options{Token: d.Token("default")})
	daemontest.Upload(t, caller, "tool", map[string]string{"hello.sh": "echo hello"})
	// The least of several leaves out the heartbeat, and the preparing of statements.
	const most = 16
	least := int64(math.MaxInt64)
	for runs := 0; runs < 30 && least > most; runs++ {
		d.AwaitWarm()
		before := network.Requests()
		daemontest.Prints(t, caller, daemontest.Script("tool", "hello.sh"), "hello\n")
		least = min(least, network.Requests()-before)
	}
	if least > most {
		t.Errorf("a run took %d round trips, and may take %d", least, most)
	}
}

func TestServedFolderIsStoredAgainAfterItsReplicaWasCutOff(t *testing.T) {
	t.Parallel()
	url, folder := postgrestest.NewDatabase(t), t.TempDir()
	config, network := sharedStore(t, url), postgrestest.NewProxy(t, url)
	skill := fstest.MapFS{"notes/SKILL.md": {Data: []byte("---\nname: notes\ndescription: Takes notes.\n---\nWrite.")}}
	expect.NoError(t, os.CopyFS(folder, skill))
	serving := daemontest.StartProcess(t, daemontest.Options{
		Config: strings.Replace(config, url, network.URL, 1), SkillsDirs: []string{folder}, NoEngine: true,
	})
	other := daemontest.StartProcess(t, daemontest.Options{Config: config, NoEngine: true})

	network.Cut()
	other.AwaitLog("evicted a replica")
	collected, err := other.Client.Admin.CollectGarbage(t.Context(), &v1.CollectGarbageRequest{})
	if collected.GetFreedBytes() == 0 {
		t.Fatalf("the served files were not collected: %v", err)
	}
	network.Mend()
	expect.Eventually(t, "the served files to be back", func() bool {
		verified, err := serving.Client.Admin.VerifyStore(t.Context(), &v1.VerifyStoreRequest{})
		return err == nil && len(verified.GetProblems()) == 0
	})
}

func TestDatabaseAloneServesOneDaemonUntilItsBlobsAreShared(t *testing.T) {
	t.Parallel()
	url, key := postgrestest.NewDatabase(t), filepath.Join(t.TempDir(), "key")
	expect.NoError(t, os.WriteFile(key, []byte(strings.Repeat("a", 64)), 0o600))
	config := fmt.Sprintf("replicas: {drain_delay: 1ms}\nstore: {database: %q, key_file: %q", url, key)
	first := daemontest.StartProcess(t, daemontest.Options{Config: config + "}"})
	daemontest.Upload(t, first.Client, "tool", map[string]string{"hello.sh": "echo hello"})

	newDaemon(t, "docker", config+"}").refusesToStart("set store.blobs")

	shared := t.TempDir()
	expect.NoError(t, os.CopyFS(shared, os.DirFS(filepath.Join(first.DataDir, "objects"))))
	moved := daemontest.StartProcess(t, daemontest.Options{Config: fmt.Sprintf("%s, blobs: %q}", config, "file://"+shared)})
	for _, d := range []*daemontest.Process{first, moved} {
		ran, err := d.Client.Skills.RunScript(t.Context(), daemontest.Script("tool", "hello.sh"))
		if string(ran.GetStdout()) != "hello\n" {
			t.Errorf("got %v, %v", ran, err)
		}
	}
}
