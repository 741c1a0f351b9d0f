package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
)

// tenant has a skill and a workspace under the same names as every other
// tenant, each with the tenant's own name in it.
type tenant struct {
	*client.Client
	name string
	// tallied counts the runs that added to its workspace.
	tallied atomic.Int64
	// commands counts those in its lasting session.
	commands atomic.Int64
}

// job is one run. Its mark, which no other has, goes in and must come back.
type job struct {
	*tenant
	ctx  context.Context
	mark string
}

// kind is a sort of run, with its share of a hundred.
type kind struct {
	name  string
	share int
	run   func(job) error
}

func kinds() []kind {
	return []kind{
		{"session", 4, job.session}, {"lasting session", 8, job.lastingSession},
		{"bash", 26, job.bash}, {"python", 15, job.python}, {"workspace", 15, job.workspace}, {"stream", 10, job.stream},
		{"failure", 5, job.failure}, {"retry", 5, job.retry}, {"abandoned", 2, job.abandoned}, {"time-out", 2, job.timeOut},
		{"memory hog", 2, job.memoryHog}, {"pids hog", 2, job.pidsHog}, {"disk hog", 2, job.diskHog}, {"output hog", 2, job.outputHog},
	}
}

func soakSkill(owner string) tree {
	return tree{
		"owner":   owner + "\n",
		"eval.sh": `cat "$SKILL_DIR/owner"; echo "$MARK"; eval "$1"`,
		"eval.py": "import os, sys\nprint(open(os.environ['SKILL_DIR'] + '/owner').read() + os.environ['MARK'])\nexec(sys.argv[1])\n",
	}
}

// signature is what the skill's scripts print first.
func (j job) signature() string { return j.name + "\n" + j.mark + "\n" }

func (j job) request(code string, limits *v1.Limits) *v1.RunScriptRequest {
	request := eval(code)
	request.Env, request.Limits = map[string]string{"MARK": j.mark}, limits
	return request
}

// ending is what a run must come to. Its output follows the signature.
type ending struct {
	outcome v1.Outcome
	code    int32
	output  string
	limit   string
}

const exited = v1.Outcome_OUTCOME_EXITED

func (j job) runAndCheck(request *v1.RunScriptRequest, want ending) (*v1.RunScriptResponse, error) {
	response, err := j.Skills.RunScript(j.ctx, request)
	if err != nil {
		return nil, err
	}
	got := ending{response.Outcome, response.ExitCode, string(response.Stdout), strings.Join(response.LimitsHit, " ")}
	if want.output = j.signature() + want.output; got != want {
		return nil, fmt.Errorf("got %+.300v, want %+.300v; stderr %.300q, notices %q", got, want, response.Stderr, response.Notices)
	}
	return response, nil
}

// bash also checks that no earlier run left anything, and leaves something itself.
func (j job) bash() error {
	request := j.request(`cat - in; ls -A . /dev/shm | grep -v '[:]$' | grep .; diff -r /etc/skilld/home ~; echo $MARK | tee out ~/litter /dev/shm/leftFiles >&2`, nil)
	request.Stdin, request.Files = []byte("<"+j.mark), []*v1.File{{Path: "in", Content: []byte(j.mark + ">")}}
	response, err := j.runAndCheck(request, ending{outcome: exited, output: "<" + j.mark + j.mark + ">in\n"})
	if err != nil {
		return err
	}
	if files := response.ChangedFiles; len(files) != 1 || string(files[0].Content) != j.mark+"\n" || string(response.Stderr) != j.mark+"\n" {
		return fmt.Errorf("got the files %v and stderr %q", files, response.Stderr)
	}
	return nil
}

func (j job) python() error {
	request := j.request(`print(os.environ["MARK"].upper())`, nil)
	request.Program = &v1.RunScriptRequest_Script{Script: "eval.py"}
	_, err := j.runAndCheck(request, ending{outcome: exited, output: strings.ToUpper(j.mark) + "\n"})
	return err
}

// tally is a run that adds one to the count in the tenant's workspace.
func (j job) tally(requestID string) (*v1.RunScriptRequest, *v1.RunScriptResponse, error) {
	request := j.request(`cat owner; echo $(($(<count) + 1)) >count`, nil)
	request.Workspace, request.RequestId = "desk", requestID
	response, err := j.runAndCheck(request, ending{outcome: exited, output: j.name + "\n"})
	j.tallied.Add(1)
	return request, response, err
}

func (j job) workspace() error {
	_, _, err := j.tally("")
	return err
}

func (j job) retry() error {
	request, first, err := j.tally(j.mark)
	if err != nil {
		return err
	}
	again, err := j.Skills.RunScript(j.ctx, request)
	if first.Replayed = true; err == nil && !proto.Equal(first, again) {
		return fmt.Errorf("the retry gave %v, want %v", again, first)
	}
	return err
}

func (j job) stream() error {
	input, files := strings.Repeat(j.mark, 30_000), tree{}
	var output strings.Builder
	response, err := j.Run(j.ctx, j.request("tee copy", nil), client.RunIO{Stdin: strings.NewReader(input), Stdout: &output, Changed: files.receive})
	if err == nil && (response.ExitCode != 0 || output.String() != j.signature()+input || files["copy"] != input) {
		return fmt.Errorf("of %d bytes, got %d as output and %d as a file: %v", len(input), output.Len(), len(files["copy"]), response)
	}
	return err
}

func (j job) failure() error {
	_, err := j.runAndCheck(j.request("exit 3", nil), ending{outcome: exited, code: 3})
	return err
}

type cancelOnWrite context.CancelFunc

func (c cancelOnWrite) Write(data []byte) (int, error) {
	c()
	return len(data), nil
}

func (j job) abandoned() error {
	ctx, cancel := context.WithCancel(j.ctx)
	defer cancel()
	response, err := j.Run(ctx, j.request("sleep 1000", nil), client.RunIO{Stdout: cancelOnWrite(cancel)})
	if !errors.Is(err, fault.Cancelled) {
		return fmt.Errorf("got %v, error %w", response, err)
	}
	return nil
}

// timeOut allows for a machine so busy that the script has printed nothing yet.
func (j job) timeOut() error {
	response, err := j.Skills.RunScript(j.ctx, j.request("sleep 1000", &v1.Limits{Timeout: durationpb.New(300 * time.Millisecond)}))
	if err == nil && (response.Outcome != v1.Outcome_OUTCOME_TIMED_OUT || !strings.HasPrefix(j.signature(), string(response.Stdout))) {
		return fmt.Errorf("got %v", response)
	}
	return err
}

func tight() *v1.Limits { return &v1.Limits{MemoryBytes: 64 << 20, Pids: 32, DiskBytes: 8 << 20} }

func (j job) memoryHog() error {
	_, err := j.runAndCheck(j.request("exec tail /dev/zero", tight()), ending{v1.Outcome_OUTCOME_OUT_OF_MEMORY, 137, "", "memory"})
	return err
}

func (j job) pidsHog() error {
	const code = `exec python3 -c 'import os, time
try:
    while os.fork(): pass
    time.sleep(1000)
except BlockingIOError:
    print("refused")'`
	_, err := j.runAndCheck(j.request(code, tight()), ending{exited, 0, "refused\n", "pids"})
	return err
}

func (j job) diskHog() error {
	request := j.request("cat /dev/zero >large", tight())
	request.OmitFileContent = true
	_, err := j.runAndCheck(request, ending{exited, 1, "", "disk"})
	return err
}

func (j job) outputHog() error {
	const size = 20 << 20
	response, err := j.Skills.RunScript(j.ctx, j.request(fmt.Sprintf("yes | head -c %d; echo $MARK", size), nil))
	if err != nil {
		return err
	}
	output := string(response.Stdout)
	if !response.StdoutTruncated || !slices.Contains(response.LimitsHit, "output") || response.StdoutSize != int64(len(j.signature())+size+len(j.mark)+1) ||
		!strings.HasPrefix(output, j.signature()+"y\n") || !strings.HasSuffix(output, "y\n"+j.mark+"\n") {
		return fmt.Errorf("got %d of %d bytes, beginning %.80q, and the limits %q", len(output), response.StdoutSize, output, response.LimitsHit)
	}
	return nil
}
