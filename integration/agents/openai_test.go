package agents

import (
	"context"
	"encoding/json"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/param"
	"github.com/openai/openai-go/v3/responses"
)

func openAIClient(j job) openai.Client {
	return openai.NewClient(option.WithBaseURL(j.url+"/v1"), option.WithAPIKey(apiKey), option.WithHTTPClient(j.client))
}

func chatLoop(ctx context.Context, j job) (string, error) {
	client := openAIClient(j)
	params := openai.ChatCompletionNewParams{Model: "gpt-5-mini", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(j.prompt)}}
	for _, name := range toolNames {
		params.Tools = append(params.Tools, openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{Name: name, Parameters: toolSchema}))
	}
	ask := func() (*openai.ChatCompletion, error) {
		if !j.stream {
			return client.Chat.Completions.New(ctx, params)
		}
		stream := client.Chat.Completions.NewStreaming(ctx, params)
		defer func() { _ = stream.Close() }()
		var whole openai.ChatCompletionAccumulator
		for stream.Next() {
			// As in much real code, a chunk without choices would panic here.
			_ = stream.Current().Choices[0]
			whole.AddChunk(stream.Current())
		}
		return &whole.ChatCompletion, stream.Err()
	}
	for {
		answer, err := ask()
		if err != nil {
			return "", err
		}
		message := answer.Choices[0].Message
		if len(message.ToolCalls) == 0 {
			return message.Content, nil
		}
		params.Messages = append(params.Messages, message.ToParam())
		var calls []toolCall
		for _, c := range message.ToolCalls {
			calls = append(calls, toolCall{c.Function.Name, c.Function.Arguments})
		}
		for i, result := range j.runTools(ctx, calls) {
			params.Messages = append(params.Messages, openai.ToolMessage(result, message.ToolCalls[i].ID))
		}
	}
}

func responsesLoop(ctx context.Context, j job) (string, error) {
	client := openAIClient(j)
	params := responses.ResponseNewParams{Model: "gpt-5-mini"}
	input := &params.Input.OfInputItemList
	*input = append(*input, responses.ResponseInputItemParamOfMessage(j.prompt, responses.EasyInputMessageRoleUser))
	for _, name := range toolNames {
		params.Tools = append(params.Tools, responses.ToolParamOfFunction(name, toolSchema, false))
	}
	ask := func() (*responses.Response, error) {
		if !j.stream {
			return client.Responses.New(ctx, params)
		}
		stream := client.Responses.NewStreaming(ctx, params)
		defer func() { _ = stream.Close() }()
		for stream.Next() {
			if e := stream.Current(); e.Type == "response.completed" {
				return new(e.AsResponseCompleted().Response), nil
			}
		}
		return nil, stream.Err()
	}
	for {
		answer, err := ask()
		if err != nil {
			return "", err
		}
		var calls []toolCall
		var ids []string
		for _, item := range answer.Output {
			*input = append(*input, param.Override[responses.ResponseInputItemUnionParam](json.RawMessage(item.RawJSON())))
			if item.Type == "function_call" {
				c := item.AsFunctionCall()
				calls, ids = append(calls, toolCall{c.Name, c.Arguments}), append(ids, c.CallID)
			}
		}
		if len(calls) == 0 {
			return answer.OutputText(), nil
		}
		for i, result := range j.runTools(ctx, calls) {
			output := responses.ResponseInputItemFunctionCallOutputParam{CallID: openai.String(ids[i])}
			output.Output.OfString = openai.String(result)
			*input = append(*input, responses.ResponseInputItemUnionParam{OfFunctionCallOutput: &output})
		}
	}
}
