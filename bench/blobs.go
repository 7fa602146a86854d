package main

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"sync"
	"sync/atomic"

	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/sdk/converter"
	"google.golang.org/protobuf/proto"
)

// blobDriver stores each payload whole under its hash, as a driver for an object store does.
// It keeps them in memory, which flatters it: a real one also pays for a network and a disk.
type blobDriver struct {
	blobs  sync.Map // key to bytes
	stored atomic.Int64
}

func (*blobDriver) Name() string { return "blobs" }
func (*blobDriver) Type() string { return "bench.blobs" }

func (d *blobDriver) Store(_ converter.StorageDriverStoreContext, payloads []*commonpb.Payload) (claims []converter.StorageDriverClaim, _ error) {
	for _, p := range payloads {
		blob, err := proto.Marshal(p)
		if err != nil {
			return nil, err
		}
		sum := sha256.Sum256(blob)
		key := hex.EncodeToString(sum[:])
		if _, had := d.blobs.LoadOrStore(key, blob); !had {
			d.stored.Add(int64(len(blob)))
		}
		claims = append(claims, converter.StorageDriverClaim{ClaimData: map[string]string{"key": key}})
	}
	return claims, nil
}

func (d *blobDriver) Retrieve(_ converter.StorageDriverRetrieveContext, claims []converter.StorageDriverClaim) (payloads []*commonpb.Payload, _ error) {
	for _, c := range claims {
		found, _ := d.blobs.Load(c.ClaimData["key"])
		blob, ok := found.([]byte)
		if !ok {
			return nil, fmt.Errorf("there is no blob %s", c.ClaimData["key"])
		}
		p := new(commonpb.Payload)
		if err := proto.Unmarshal(blob, p); err != nil {
			return nil, err
		}
		payloads = append(payloads, p)
	}
	return payloads, nil
}

// countingDriver adds up the payloads that another driver retrieves.
type countingDriver struct {
	converter.StorageDriver
	retrieved *atomic.Int64
}

func (d countingDriver) Retrieve(ctx converter.StorageDriverRetrieveContext, claims []converter.StorageDriverClaim) ([]*commonpb.Payload, error) {
	payloads, err := d.StorageDriver.Retrieve(ctx, claims)
	for _, p := range payloads {
		d.retrieved.Add(int64(proto.Size(p)))
	}
	return payloads, err
}
