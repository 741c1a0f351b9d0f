package grpcapi

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"path"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/auth"
	"github.com/skilld/skilld/internal/api/filestream"
	"github.com/skilld/skilld/internal/filetree"
	"github.com/skilld/skilld/internal/policy"
	"github.com/skilld/skilld/internal/run/session"
	"github.com/skilld/skilld/internal/sandbox"
)

type sessionService struct {
	v1.UnimplementedSessionServiceServer
	*API
}

func processMessage(process sandbox.Process) *v1.Process {
	return &v1.Process{Pid: int32(process.PID), Command: process.Command, OutputPath: process.Output}
}

func sessionResult(report *session.Report) *v1.SessionResult {
	if report == nil {
		return nil
	}
	return &v1.SessionResult{
		Started: report.Started, Processes: each(report.Processes, processMessage), WrittenPaths: report.Written,
		LostProcesses: each(report.Lost, processMessage), LostReason: report.LostReason,
	}
}

type listedSession struct {
	tenant string
	session.Info
}

// key orders sessions by tenant and name: a space sorts before all that a tenant's name may hold.
func (s listedSession) key() string { return s.tenant + " " + s.Key }

func sessionMessage(info listedSession) *v1.Session {
	state := v1.SessionState_SESSION_STATE_IDLE
	if info.Running {
		state = v1.SessionState_SESSION_STATE_RUNNING
	} else if len(info.Processes) > 0 {
		state = v1.SessionState_SESSION_STATE_BACKGROUND
	}
	return &v1.Session{
		Tenant: info.tenant, Name: info.Name, User: info.User, Workspace: info.Workspace, State: state,
		Processes: each(info.Processes, processMessage), CreateTime: timestamp(info.Created), LastUseTime: timestamp(info.Used),
	}
}

func (s *sessionService) ListSessions(ctx context.Context, request *v1.ListSessionsRequest) (*v1.ListSessionsResponse, error) {
	c := callOf(ctx)
	tenants := []*policy.Tenant{c.tenantPolicy}
	if request.AllTenants && c.allTenants {
		tenants = s.Policy().Tenants()
	}
	page, next, err := fittingPage(request.PageSize, sessionMessage, func(size int) ([]listedSession, string, error) {
		var listed []listedSession
		// Listing a tenant's sessions may ask the other replicas, so this stops once the page is full.
		for i := 0; i < len(tenants) && len(listed) <= size; i++ {
			infos, err := s.Sessions.List(ctx, auth.Identity{Tenant: tenants[i].Name, User: c.User})
			if err != nil {
				return nil, "", err
			}
			for _, info := range infos {
				if found := (listedSession{tenants[i].Name, info}); found.key() > request.PageToken {
					listed = append(listed, found)
				}
			}
		}
		return pagesOf("", listed, listedSession.key)(size)
	})
	return &v1.ListSessionsResponse{Sessions: page, NextPageToken: next}, err
}

func (s *sessionService) StopSession(ctx context.Context, request *v1.StopSessionRequest) (*v1.StopSessionResponse, error) {
	name, err := s.Sessions.Stop(ctx, callOf(ctx).Identity, request.Session)
	return &v1.StopSessionResponse{Workspace: name}, err
}

func (s *sessionService) ListProcesses(ctx context.Context, request *v1.ListProcessesRequest) (*v1.ListProcessesResponse, error) {
	processes, err := s.Sessions.Processes(ctx, callOf(ctx).Identity, request.Session)
	return &v1.ListProcessesResponse{Processes: each(processes, processMessage)}, err
}

func (s *sessionService) StopProcess(ctx context.Context, request *v1.StopProcessRequest) (*v1.StopProcessResponse, error) {
	return &v1.StopProcessResponse{}, s.Sessions.Kill(ctx, callOf(ctx).Identity, request.Session, int(request.Pid))
}

func (s *sessionService) ReadSessionFile(request *v1.ReadSessionFileRequest, stream v1.SessionService_ReadSessionFileServer) error {
	if request.Limit < 0 {
		return fault.New(fault.InvalidArgument, "the limit is negative: give a number of bytes, or 0 for all")
	}
	ctx := stream.Context()
	send := withStallLimit(ctx, stream.Send)
	read := sandbox.Read{Path: request.Path, Offset: request.Offset, Limit: cmp.Or(request.Limit, math.MaxInt64)}
	return s.Sessions.Read(ctx, callOf(ctx).Identity, request.Session, read, func(entry filetree.Entry, content io.Reader) error {
		file := filestream.ToProto(entry)
		if content == nil {
			file.Path = path.Base(file.Path)
			return send(&v1.ReadSessionFileResponse{Part: &v1.ReadSessionFileResponse_Child{Child: file}})
		}
		if err := send(&v1.ReadSessionFileResponse{Part: &v1.ReadSessionFileResponse_File{File: file}}); err != nil {
			return err
		}
		_, err := filetree.Copy(sendWriter(send, func(data []byte) *v1.ReadSessionFileResponse {
			return &v1.ReadSessionFileResponse{Part: &v1.ReadSessionFileResponse_Data{Data: data}}
		}), content)
		return err
	})
}

func (s *sessionService) ForwardPort(stream v1.SessionService_ForwardPortServer) error {
	first, err := firstMessage(stream.Recv)
	if err != nil {
		return err
	}
	target, ctx := first.GetTarget(), stream.Context()
	if target.GetPort() < 1 || target.GetPort() > math.MaxUint16 {
		return fault.New(fault.InvalidArgument, "a forward's first message must name a session and a port from 1 to 65535")
	}
	return s.Sessions.Forward(ctx, callOf(ctx).Identity, target.Session, uint16(target.Port), func(conn sandbox.Conn) error {
		if err := stream.Send(&v1.ForwardPortResponse{}); err != nil {
			return err
		}
		// Nothing can interrupt a Recv but the end of the call, which follows the end of the server's data.
		go func() {
			for {
				message, err := stream.Recv()
				if errors.Is(err, io.EOF) {
					_ = conn.CloseWrite()
					return
				} else if err != nil {
					_ = conn.Close()
					return
				}
				if _, err := conn.Write(message.GetData()); err != nil {
					return
				}
			}
		}()
		wrap := func(data []byte) *v1.ForwardPortResponse { return &v1.ForwardPortResponse{Data: data} }
		_, err := filetree.Copy(sendWriter(withStallLimit(ctx, stream.Send), wrap), conn)
		if errors.Is(err, sandbox.ErrReset) && ctx.Err() == nil {
			return fault.New(fault.PortClosed, "the connection to port %d broke", target.Port)
		}
		return err
	})
}
