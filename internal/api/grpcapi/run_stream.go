package grpcapi

import (
	"bytes"
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/skilld/skilld/fault"
	v1 "github.com/skilld/skilld/gen/skilld/v1"
	"github.com/skilld/skilld/internal/api/codec"
	"github.com/skilld/skilld/internal/api/filestream"
	"github.com/skilld/skilld/internal/run/runner"
)

func (s *skillService) StreamScript(stream v1.SkillService_StreamScriptServer) error {
	first, err := firstMessage(stream.Recv)
	if err != nil {
		return err
	}
	start := first.GetStart()
	if start.GetRun() == nil || start.StreamedFiles < 0 || start.StreamedFiles > runner.MaxInputs {
		return fault.New(fault.InvalidArgument,
			"a stream's first message must be its start, with a run and at most %d files to follow", runner.MaxInputs)
	}
	ctx, fail := context.WithCancelCause(stream.Context())
	defer fail(nil)
	request, err := s.runRequest(callOf(ctx), start.Run)
	if err != nil {
		return err
	}
	if start.StreamedFiles > 0 {
		chunks := chunksFrom(ctx, receiveBulk(stream, fileMessage, fileField, dataField))
		request.Inputs.Streamed = filestream.ReceiveCount(chunks, int(start.StreamedFiles))
	}
	streamedStdin := &stdinReader{recv: receiveBulk(stream, stdinMessage, stdinField), fail: fail}
	request.Stdin = io.MultiReader(bytes.NewReader(start.Run.Stdin), streamedStdin)

	// Output may wait on the caller for as long as the script may run, which the sandbox enforces.
	request.Stdout, request.Stderr = sendWriter(stream.Send, stdoutMessage), sendWriter(stream.Send, stderrMessage)
	send := withStallLimit(ctx, stream.Send)
	// These sends fail only when the call has ended, which the runner sees too.
	request.Starting = func() { _ = stream.SendHeader(nil) }
	request.Progress = func(line string) {
		part := &v1.StreamScriptResponse_Progress{Progress: &v1.Progress{Message: validText(line)}}
		_ = send(&v1.StreamScriptResponse{Part: part})
	}
	if request.ReturnKept = start.Run.ReturnFileContent; !start.Run.OmitFileContent {
		request.Changed = filestream.Send(func(chunk *v1.FileChunk) error {
			return send(&v1.StreamScriptResponse{Part: &v1.StreamScriptResponse_ChangedFile{ChangedFile: chunk}})
		})
	}

	result, err := s.Runner.Run(ctx, request)
	if err != nil {
		return err
	}
	if _, err := sendWriter(send, stdoutMessage).Write(result.Stdout.Rest); err != nil {
		return err
	}
	if _, err := sendWriter(send, stderrMessage).Write(result.Stderr.Rest); err != nil {
		return err
	}
	response, unsent := resultMessage(result), result.Changed
	if result.Returned {
		unsent = nil
	}
	listPaths(response, defaultResponseBytes, unsent, result)
	return send(&v1.StreamScriptResponse{Part: &v1.StreamScriptResponse_Result{Result: response}})
}

// The numbers of StreamScriptRequest's fields, and of FileChunk's.
const fileField, stdinField, dataField = 2, 3, 2

// receiveBulk is the stream's Recv, except that the bytes at the end of path are
// valid only until its next call.
func receiveBulk(
	stream grpc.ServerStream, wrap func([]byte) *v1.StreamScriptRequest, path ...protowire.Number,
) func() (*v1.StreamScriptRequest, error) {
	bulk := &codec.Bulk{Path: path}
	return func() (*v1.StreamScriptRequest, error) {
		other := &v1.StreamScriptRequest{}
		bulk.Other = other
		if err := stream.RecvMsg(bulk); err != nil || bulk.Data == nil {
			return other, err
		}
		return wrap(bulk.Data), nil
	}
}

func fileMessage(data []byte) *v1.StreamScriptRequest {
	return &v1.StreamScriptRequest{Part: &v1.StreamScriptRequest_File{File: &v1.FileChunk{Data: data}}}
}

func stdinMessage(data []byte) *v1.StreamScriptRequest {
	return &v1.StreamScriptRequest{Part: &v1.StreamScriptRequest_Stdin{Stdin: data}}
}

func stdoutMessage(data []byte) *v1.StreamScriptResponse {
	return &v1.StreamScriptResponse{Part: &v1.StreamScriptResponse_Stdout{Stdout: data}}
}

func stderrMessage(data []byte) *v1.StreamScriptResponse {
	return &v1.StreamScriptResponse{Part: &v1.StreamScriptResponse_Stderr{Stderr: data}}
}

// stdinReader yields the rest of a stream as the script's standard input.
type stdinReader struct {
	recv func() (*v1.StreamScriptRequest, error)
	// fail ends the run, so that a script never takes a broken input for a whole one.
	fail   context.CancelCauseFunc
	unread []byte
}

func (r *stdinReader) Read(buffer []byte) (int, error) {
	for len(r.unread) == 0 {
		message, err := r.recv()
		if err == nil {
			if _, ok := message.Part.(*v1.StreamScriptRequest_Stdin); !ok {
				err = fault.New(fault.InvalidArgument,
					"only stdin may follow the files that a stream's start announced: correct streamed_files")
			}
		}
		if err != nil {
			if !errors.Is(err, io.EOF) {
				r.fail(err)
			}
			return 0, err
		}
		r.unread = message.GetStdin()
	}
	n := copy(buffer, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}
