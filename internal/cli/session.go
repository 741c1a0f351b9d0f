package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	skilldv1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/describe"
)

func (a *app) sessionCommand() *cobra.Command {
	allTenants := false
	list := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List the sessions",
		Example: `  skillctl session list`,
		Args:    takes(0, 0),
		RunE:    a.call(func(ctx context.Context, _ []string) error { return a.listSessions(ctx, allTenants) }),
	}
	list.Flags().BoolVar(&allTenants, "all-tenants", false, "as the operator, list every tenant's")
	stop := &cobra.Command{
		Use:               "stop NAME",
		Short:             "End a session's processes, and remove all its files but the workspace",
		Example:           `  skillctl session stop site`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.complete(a.sessionNames),
		RunE:              a.call(a.stopSession),
	}
	processes := &cobra.Command{
		Use:               "processes NAME",
		Aliases:           []string{"ps"},
		Short:             "List what a session's commands have left running",
		Example:           `  skillctl session processes site`,
		Args:              takes(1, 1),
		ValidArgsFunction: a.complete(a.sessionNames),
		RunE:              a.call(a.listProcesses),
	}
	kill := &cobra.Command{
		Use:               "kill NAME PID",
		Short:             "Kill one of a session's processes, and its children",
		Example:           `  skillctl session kill site 12`,
		Args:              takes(2, 2),
		ValidArgsFunction: a.complete(a.sessionNames, a.processIDs),
		RunE:              a.call(a.killProcess),
	}
	return parent("session", "See and end sessions, and reach their ports",
		list, stop, processes, kill, a.forwardCommand())
}

func (a *app) listSessions(ctx context.Context, allTenants bool) error {
	var sessions []*skilldv1.Session
	for request := (&skilldv1.ListSessionsRequest{AllTenants: allTenants}); ; {
		page, err := a.daemon.Sessions.ListSessions(ctx, request)
		if err != nil {
			return err
		}
		sessions = append(sessions, page.GetSessions()...)
		if request.PageToken = page.GetNextPageToken(); request.PageToken == "" {
			break
		}
	}
	return a.show(&skilldv1.ListSessionsResponse{Sessions: sessions}, func() {
		rows := newTable("TENANT", "NAME", "USER", "WORKSPACE", "STATE", "PROCESSES", "LAST USED")
		for _, session := range sessions {
			state := describe.Enum(session.GetState(), "SESSION_STATE_")
			tenant := ""
			if allTenants {
				tenant = session.GetTenant()
			}
			rows.add(tenant, session.GetName(), session.GetUser(), session.GetWorkspace(), state,
				len(session.GetProcesses()), formatTime(session.GetLastUseTime()))
		}
		a.printTable(rows.withoutEmpty("TENANT").withoutEmpty("USER"),
			"there are no sessions: `skillctl run --session NAME` starts one")
	})
}

func (a *app) stopSession(ctx context.Context, args []string) error {
	response, err := a.daemon.Sessions.StopSession(ctx, &skilldv1.StopSessionRequest{Session: args[0]})
	if err != nil {
		return err
	}
	return a.show(response, func() {
		a.printf("stopped the session %s; its workspace %s stays", args[0], response.GetWorkspace())
	})
}

func (a *app) listProcesses(ctx context.Context, args []string) error {
	response, err := a.daemon.Sessions.ListProcesses(ctx, &skilldv1.ListProcessesRequest{Session: args[0]})
	if err != nil {
		return err
	}
	return a.show(response, func() {
		rows := newTable("PID", "OUTPUT", "COMMAND")
		for _, process := range response.GetProcesses() {
			rows.add(process.GetPid(), process.GetOutputPath(), process.GetCommand())
		}
		a.printTable(rows, "nothing runs in the session's background")
	})
}

func (a *app) killProcess(ctx context.Context, args []string) error {
	pid, err := parseCount[int32](args[1])
	if err != nil {
		return usagef("%q is no process's id: give one from `skillctl session processes`", args[1])
	}
	response, err := a.daemon.Sessions.StopProcess(ctx, &skilldv1.StopProcessRequest{Session: args[0], Pid: pid})
	if err != nil {
		return err
	}
	return a.show(response, func() { a.printf("killed %d", pid) })
}

// sessionNames leaves out other users' sessions, which the caller may list but cannot name.
func (a *app) sessionNames(ctx context.Context, _ []string) ([]string, error) {
	status, err := a.daemon.Status.GetStatus(ctx, &skilldv1.GetStatusRequest{})
	if err != nil {
		return nil, err
	}
	sessions, err := collect(a.daemon.AllSessions(ctx), 0)
	sessions = slices.DeleteFunc(sessions, func(session *skilldv1.Session) bool {
		return session.GetUser() != status.GetCaller().GetUser()
	})
	return namesOf(sessions, (*skilldv1.Session).GetName), err
}

func (a *app) processIDs(ctx context.Context, args []string) ([]string, error) {
	response, err := a.daemon.Sessions.ListProcesses(ctx, &skilldv1.ListProcessesRequest{Session: args[0]})
	return namesOf(response.GetProcesses(), func(p *skilldv1.Process) string { return fmt.Sprint(p.GetPid()) }), err
}
