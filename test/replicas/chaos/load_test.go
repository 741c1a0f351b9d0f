package chaos

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/skilld/skilld/client"
	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/test/kit/daemontest"
	"github.com/skilld/skilld/test/kit/sourcetest"
)

const (
	callTimeout = 90 * time.Second
	maxAttempts = 8
	// A tenant's lists are the files named log in these workspaces. The second is a session's.
	desk, session = "desk", "session"
)

// appendScript reports to the witness first, so that a script that dies later is counted too. Its
// other file has one of few contents, so that commits keep meeting blobs that are being collected.
const appendScript = `set -e
curl -sSf "http://` + witnessHost + `/$1"
echo "$1" >>log
echo "$2" >data
cat log`

var appendSkill = files{"SKILL.md": sourcetest.Skill("append"), "append.sh": appendScript}

// excused are the reasons that a fault, or another caller, may cause.
var excused = []fault.Reason{
	fault.DaemonUnreachable, fault.StoreUnavailable, fault.RunLost, fault.ShuttingDown, fault.QueueFull,
	fault.QueueTimeout, fault.DeadlineExceeded, fault.RequestIDReused, fault.WorkspaceChanged,
}

// caller is one of a tenant's callers. It picks a replica for each call, as a load balancer would.
type caller struct {
	*fleet
	name, tenant, token string
	random              *rand.Rand
	serial              int
	// skill is the one that it is updating, if it has not removed that.
	skill string
	// reads has a way to read each object that it has written.
	reads map[string]func(replica int) Operation
}

func (c *caller) work(stop <-chan struct{}, pause time.Duration) {
	calls := []func(){
		func() { c.run(desk) }, func() { c.run(desk) }, func() { c.run(session) }, func() { c.put(desk) },
		func() { c.put(session) }, c.install, c.revoke, func() { c.list(desk, c.pick()) },
	}
	for {
		select {
		case <-stop:
			return
		case <-time.After(time.Duration(c.random.Int64N(int64(2 * pause)))):
			calls[c.random.IntN(len(calls))]()
		}
	}
}

func (c *caller) pick() int { return c.random.IntN(len(c.replicas)) }

func (c *caller) unique() string {
	c.serial++
	return fmt.Sprintf("%s-%d", c.name, c.serial)
}

func (c *caller) recurring() string { return fmt.Sprintf("%s-%d", c.tenant, c.random.IntN(3)) }

type callFunc func(ctx context.Context, to *client.Client, op *Operation) error

// call records one call. It has a connection of its own, which no earlier failure makes wait.
func (f *fleet) call(op Operation, as client.Options, call callFunc) Operation {
	return f.history.Record(op, func(op *Operation) {
		ctx, cancel := context.WithTimeout(f.t.Context(), callTimeout)
		defer cancel()
		as.Address = f.replicas[op.Replica].Address
		to, err := client.Dial(as)
		if err == nil {
			defer to.Close()
			err = call(ctx, to, op)
		}
		if err == nil {
			return
		}
		op.Error, op.Result = fmt.Sprint(string(fault.ReasonOf(err)), ": ", err), Unknown
		if reason := fault.ReasonOf(err); !slices.Contains(excused, reason) {
			op.Result = Wrong
		} else if reason == fault.WorkspaceChanged && !op.Script {
			op.Result = Refused
		}
	})
}

func (c *caller) asTenant() client.Options { return client.Options{Token: c.token} }

// run appends by a script, and retries with the same request id. Some runs are sent to two replicas at once.
func (c *caller) run(workspace string) {
	id := c.unique()
	request := daemontest.Script("append", "append.sh", id, c.recurring())
	request.Workspace, request.RequestId = workspace, id
	via := "run"
	if workspace == session {
		request.Session, via = session, "session"
	}
	attempt := func(replica int) Operation {
		op := Operation{Kind: Append, Via: via, Replica: replica, Object: c.tenant + "/" + workspace, Value: id, Script: true}
		return c.call(op, c.asTenant(), func(ctx context.Context, to *client.Client, op *Operation) error {
			ran, err := to.Skills.RunScript(ctx, request)
			if op.Seen = strings.Fields(string(ran.GetStdout())); err == nil && (ran.ExitCode != 0 || !ran.ChangesCommitted) {
				op.Result, op.Error = Unknown, fmt.Sprintf("%s, code %d, %s %q", ran.Outcome, ran.ExitCode, ran.Stderr, ran.Notices)
			}
			return err
		})
	}
	var twin sync.WaitGroup
	defer twin.Wait()
	if other := c.pick(); c.random.IntN(4) == 0 {
		twin.Go(func() { attempt(other) })
	}
	for i := range maxAttempts {
		op := attempt(c.pick())
		// An answer can be lost on its way, so a success too is sometimes retried.
		if op.Result == Done && c.random.IntN(4) > 0 || strings.HasPrefix(op.Error, string(fault.RequestIDReused)) {
			return
		}
		time.Sleep(time.Duration(i) * 100 * time.Millisecond)
	}
}

// files reads a workspace or a skill into a map.
type files map[string]string

func (f files) receive(info *v1.File, content io.Reader) error {
	data, err := io.ReadAll(content)
	f[info.Path] = string(data)
	return err
}

func (c *caller) list(workspace string, replica int) Operation {
	op := Operation{Kind: List, Via: "download", Replica: replica, Object: c.tenant + "/" + workspace}
	return c.call(op, c.asTenant(), func(ctx context.Context, to *client.Client, op *Operation) error {
		got := files{}
		err := to.GetWorkspaceFiles(ctx, &v1.GetWorkspaceFilesRequest{Workspace: workspace}, got.receive)
		if op.Seen = strings.Fields(got["log"]); errors.Is(err, fault.WorkspaceNotFound) {
			return nil
		}
		return err
	})
}

// put appends by reading a workspace at one replica, and writing it at another if its revision is the same.
func (c *caller) put(workspace string) {
	revision := "0"
	found := c.call(Operation{Via: "revision", Replica: c.pick()}, c.asTenant(), func(ctx context.Context, to *client.Client, _ *Operation) error {
		for listed, err := range to.AllWorkspaces(ctx) {
			if err != nil {
				return err
			} else if listed.Name == workspace {
				revision = listed.Revision
			}
		}
		return nil
	})
	read := c.list(workspace, c.pick())
	if found.Result != Done || read.Result != Done {
		return
	}
	op := Operation{Kind: Append, Via: "put", Replica: c.pick(), Object: read.Object, Value: c.unique()}
	op.Seen = append(slices.Clone(read.Seen), op.Value)
	sent := daemontest.Files(files{"log": strings.Join(op.Seen, "\n") + "\n", "data": c.recurring() + "\n"})
	c.call(op, c.asTenant(), func(ctx context.Context, to *client.Client, _ *Operation) error {
		_, err := to.PutWorkspaceFilesAt(ctx, workspace, revision, sent)
		return err
	})
}

// install stores a new version of a skill or removes it, and reads it back. A removed skill's name
// is not used again, so that its absence cannot excuse the loss of a later version.
func (c *caller) install() {
	remove := c.skill != "" && c.random.IntN(3) == 0
	if c.skill == "" {
		c.skill = c.unique()
	}
	name := c.skill
	op := Operation{Kind: Set, Via: "remove", Replica: c.pick(), Object: c.tenant + "/skills/" + name}
	if remove {
		c.skill = ""
		c.call(op, c.asTenant(), func(ctx context.Context, to *client.Client, op *Operation) error {
			_, err := to.Skills.RemoveSkill(ctx, &v1.RemoveSkillRequest{Skill: name})
			if errors.Is(err, fault.SkillNotFound) {
				op.Kind, err = Get, nil
			}
			return err
		})
	} else {
		op.Via, op.Value = "install", c.unique()
		sent := daemontest.Files(files{"SKILL.md": sourcetest.Skill(name), "version": op.Value, "data": c.recurring()})
		c.call(op, c.asTenant(), func(ctx context.Context, to *client.Client, _ *Operation) error {
			_, err := to.UploadSkill(ctx, &v1.InstallRequest{Source: name}, sent)
			return err
		})
	}
	c.reads[op.Object] = func(replica int) Operation {
		read := Operation{Kind: Get, Via: "export", Replica: replica, Object: op.Object}
		return c.call(read, c.asTenant(), func(ctx context.Context, to *client.Client, op *Operation) error {
			got := files{}
			_, err := to.ExportSkill(ctx, &v1.ExportSkillRequest{Skill: name}, got.receive)
			if op.Value = got["version"]; errors.Is(err, fault.SkillNotFound) {
				return nil
			}
			return err
		})
	}
	c.reads[op.Object](c.pick())
}

// revoke makes a token and uses it, and revokes most.
func (c *caller) revoke() {
	var made *v1.CreateTokenResponse
	operator := client.Options{Tenant: c.tenant}
	op := Operation{Kind: Set, Via: "token", Replica: c.pick(), Value: "valid"}
	op = c.call(op, operator, func(ctx context.Context, to *client.Client, op *Operation) (err error) {
		if made, err = to.Admin.CreateToken(ctx, &v1.CreateTokenRequest{}); err == nil {
			op.Object = c.tenant + "/tokens/" + made.Info.Id
		}
		return err
	})
	if op.Result != Done {
		return
	}
	use := func(replica int) Operation {
		read := Operation{Kind: Get, Via: "authenticate", Replica: replica, Object: op.Object, Value: "valid"}
		return c.call(read, client.Options{Token: made.Token}, func(ctx context.Context, to *client.Client, op *Operation) error {
			_, err := to.Skills.ListSkills(ctx, &v1.ListSkillsRequest{})
			if errors.Is(err, fault.Unauthenticated) {
				op.Value, err = "revoked", nil
			}
			return err
		})
	}
	// The same replica is asked before and after, in case it remembers.
	replica := c.pick()
	c.reads[op.Object] = use
	if use(replica); c.random.IntN(4) == 0 {
		return
	}
	revocation := Operation{Kind: Set, Via: "revoke", Replica: c.pick(), Object: op.Object, Value: "revoked"}
	c.call(revocation, operator, func(ctx context.Context, to *client.Client, _ *Operation) error {
		_, err := to.Admin.RevokeToken(ctx, &v1.RevokeTokenRequest{Id: made.Info.Id})
		return err
	})
	use(replica)
}

func (f *fleet) collect(replica int) Operation {
	op := Operation{Kind: Collect, Via: "gc", Replica: replica}
	return f.call(op, client.Options{}, func(ctx context.Context, to *client.Client, op *Operation) error {
		collected, err := to.Admin.CollectGarbage(ctx, &v1.CollectGarbageRequest{})
		op.Value = fmt.Sprint(collected.GetFreedBytes())
		return err
	})
}

func (f *fleet) verify(replica int) Operation {
	op := Operation{Kind: Verify, Via: "verify", Replica: replica}
	return f.call(op, client.Options{}, func(ctx context.Context, to *client.Client, op *Operation) error {
		verified, err := to.Admin.VerifyStore(ctx, &v1.VerifyStoreRequest{})
		op.Seen = verified.GetProblems()
		return err
	})
}
