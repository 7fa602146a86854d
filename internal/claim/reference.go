package claim

import (
	commonpb "go.temporal.io/api/common/v1"
	sdkpb "go.temporal.io/api/sdk/v1"
	"go.temporal.io/sdk/converter"
	"google.golang.org/protobuf/encoding/protojson"
)

// Referenced returns the id of the claim that stands in a history for a payload, if p is one of this driver's.
func Referenced(p *commonpb.Payload) (id []byte, ok bool) {
	var ref sdkpb.ExternalStorageReference
	if string(p.GetMetadata()[converter.MetadataMessageType]) != string(ref.ProtoReflect().Descriptor().FullName()) {
		return nil, false
	}
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(p.GetData(), &ref); err != nil || ref.GetDriverName() != DriverName {
		return nil, false
	}
	id, err := ID(ref.GetClaimData())
	return id, err == nil
}
