// Package codec owns the bytes of the API's messages. codec.go encodes them as
// gRPC does, in buffers that suit a stream of chunks: gRPC's own codec clears
// 1 MiB for every message of over 32 KiB. receive.go reads a caller's message
// within a budget, size.go estimates its memory before it is decoded, and
// bulk.go is a fast path for messages that hold only bytes. fault.go reads a call's error.
package codec

import (
	"fmt"
	"sync"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

const (
	// ChunkBytes is the most data that belongs in one message of a stream.
	ChunkBytes = 256 << 10

	// Messages of these sizes use the pool. The largest leaves room for a file's description.
	minPooled, maxPooled = 32 << 10, ChunkBytes + 16<<10
)

// Proto is the codec for both ends of a connection. Either end may use gRPC's instead.
func Proto() encoding.CodecV2 { return protobuf{} }

// Encoded is sent in place of a message, so that its sender decides when the work of encoding is done.
// Received in place of one, it has the bytes as they came, to be sent on.
type Encoded struct{ data mem.BufferSlice }

// Encode returns a message's bytes, which can be sent once.
func Encode(message any) (*Encoded, error) {
	data, err := protobuf{}.Marshal(message)
	return &Encoded{data}, err
}

// Raw returns a message that has these bytes.
func Raw(bytes string) *Encoded { return &Encoded{mem.BufferSlice{mem.SliceBuffer(bytes)}} }

// Is reports whether the message has exactly these bytes.
func (e *Encoded) Is(bytes string) bool {
	return e.data.Len() == len(bytes) && string(e.data.Materialize()) == bytes
}

type protobuf struct{}

func (protobuf) Name() string { return "proto" }

func (protobuf) Marshal(value any) (mem.BufferSlice, error) {
	if encoded, ok := value.(*Encoded); ok {
		return encoded.data, nil
	}
	message, err := asMessage(value)
	if err != nil {
		return nil, err
	}
	size := proto.Size(message)
	pool := poolFor(size)
	buffer := pool.Get(size)
	if *buffer, err = (proto.MarshalOptions{UseCachedSize: true}).MarshalAppend((*buffer)[:0], message); err != nil {
		return nil, err
	}
	return mem.BufferSlice{mem.NewBuffer(buffer, pool)}, nil
}

func (protobuf) Unmarshal(data mem.BufferSlice, value any) error {
	return decode(data, value, nil)
}

// decode fills in a message, an *Encoded or a *Bulk. If allow is set, it may refuse the memory that this would take.
func decode(data mem.BufferSlice, value any, allow func(bytes int64) error) error {
	if encoded, ok := value.(*Encoded); ok {
		if allow != nil {
			if err := allow(int64(data.Len())); err != nil {
				return err
			}
		}
		data.Ref()
		encoded.data = data
		return nil
	}
	if bulk, ok := value.(*Bulk); ok {
		if bulk.take(data) {
			return nil
		}
		value = bulk.Other
	}
	message, err := asMessage(value)
	if err != nil {
		return err
	}
	whole := data.MaterializeToBuffer(poolFor(data.Len()))
	defer whole.Free()
	if allow != nil {
		if err := allow(decodedSize(whole.ReadOnlyData(), message.ProtoReflect().Descriptor(), 0)); err != nil {
			return err
		}
	}
	return proto.Unmarshal(whole.ReadOnlyData(), message)
}

func asMessage(value any) (proto.Message, error) {
	message, ok := value.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("%T is no protobuf message", value)
	}
	return message, nil
}

func poolFor(size int) mem.BufferPool {
	switch {
	case mem.IsBelowBufferPoolingThreshold(size):
		return mem.NopBufferPool{}
	case size > minPooled && size <= maxPooled:
		return chunkPool{}
	}
	return mem.DefaultBufferPool()
}

var chunks = sync.Pool{New: func() any { return new(make([]byte, maxPooled)) }}

// chunkPool does not clear its buffers: both of their uses overwrite all that they pass on.
type chunkPool struct{}

func (chunkPool) Get(size int) *[]byte {
	buffer := chunks.Get().(*[]byte)
	*buffer = (*buffer)[:size]
	return buffer
}

func (chunkPool) Put(buffer *[]byte) { chunks.Put(buffer) }
