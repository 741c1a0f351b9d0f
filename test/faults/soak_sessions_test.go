package faults

import (
	"fmt"
	"strings"

	v1 "github.com/skilld/skilld/gen/skilld/v1"
)

// lookAround prints all that a command can see of any session's files, processes and ports.
const lookAround = `cat kept /tmp/kept ~/kept /dev/shm/kept 2>/dev/null; pgrep -af '^sleep' | cut -d' ' -f2-; ` +
	`(cat </dev/tcp/127.0.0.1/8000) 2>/dev/null; `

// leaveMarks puts the job's mark in each of those places.
const leaveMarks = `echo $MARK | tee kept /tmp/kept ~/kept >/dev/shm/kept
python3 -c 'import os, socket
server = socket.create_server(("127.0.0.1", 8000))
if os.fork(): os._exit(0)
os.closerange(1, 3)
if not os.fork(): os.execvp("sleep", ["sleep", "1000"])
while True:
    with server.accept()[0] as conn: conn.sendall(os.environ["MARK"].encode() + b"\n")'
until pgrep ^sleep >/dev/null; do :; done`

// session starts one while others have the same files and port, runs a skill that holds a secret
// beside it, and ends it.
func (j job) session() error {
	in := func(code string) *v1.RunScriptRequest {
		request := j.request(code, nil)
		request.Session = j.mark
		return request
	}
	if _, err := j.runAndCheck(in(lookAround+leaveMarks), ending{outcome: exited}); err != nil {
		return err
	}
	locked := in(lookAround + `echo $KEY | tee /tmp/kept >kept`)
	locked.Skill = "locked"
	if _, err := j.runAndCheck(locked, ending{outcome: exited, output: j.mark + "\n"}); err != nil {
		return fmt.Errorf("the locked run: %w", err)
	}
	own := strings.Repeat(j.mark+"\n", 4) + "sleep 1000\n" + j.mark + "\n"
	if _, err := j.runAndCheck(in(lookAround+":"), ending{outcome: exited, output: own}); err != nil {
		return err
	}
	if _, err := j.Sessions.StopSession(j.ctx, &v1.StopSessionRequest{Session: j.mark}); err != nil {
		return err
	}
	_, err := j.Workspaces.RemoveWorkspace(j.ctx, &v1.RemoveWorkspaceRequest{Workspace: j.mark})
	return err
}

// lastingSession adds to a count in a session that every tenant has under one name, and that is
// often put away in between.
func (j job) lastingSession() error {
	request := j.request(`cat ~/owner 2>/dev/null || tee ~/owner <"$SKILL_DIR/owner"; echo >>/tmp/count`, nil)
	request.Session = "lasting"
	_, err := j.runAndCheck(request, ending{outcome: exited, output: j.name + "\n"})
	j.commands.Add(1)
	return err
}
